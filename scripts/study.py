"""The reduced study of both papers: `python scripts/study.py TRAIN TEST… --out DIR`.

Each run uses one core. Finished runs are skipped, so the study can be resumed. It prints Markdown tables.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from tpgsr.model.checkpoints.manifest import find_checkpoint, read_manifest
from tpgsr.model.utils.atomic_write import write_file_atomically
from tpgsr.model.utils.cpu import get_cpu_count

# With glibc's defaults, every large tensor is mapped and zeroed afresh.
SINGLE_CORE_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}
SEEDS = (0, 1)
STEPS = 500
MIN_DIFFERENCE = 0.5  # In percentage points.
NARROW_RECOGNIZER = ["architecture.reader={stem_channels = 16, sequence_channels = 96}"]
# All variants share the loss and the optimizer, so that each comparison has one variable.
COMMON_OVERRIDES = [
    *NARROW_RECOGNIZER,
    "architecture.backbone={channels = 16, blocks = 2, prior_channels = [64, 32, 16, 16]}",
    "architecture.stages=1",
    "start.single_stage=false",
    "data={real_share = 0.5, augment = true, batch_columns = 1024, held_out_share = 0}",
    "loss={image = 12288, image_squared = 0, gradient_profile = 0}",
    "optimiser={method = 'muon', learning_rate = 6e-3, momentum = 0.9, max_gradient_norm = 20, reader_rate = 0.1}",
    "optimiser={warmup = 0.03, decay = 0.7}",
]
BACKBONES = ("srcnn", "srresnet", "rdn", "tsrn", "tbsrn")
# One block of attention over all pixels costs more than twice as much as the whole of any other backbone.
BACKBONE_OVERRIDES = {"tbsrn": ["architecture.backbone.blocks=1"]}
# Telescope's own weights are set against its squared error, so its pair of rows keeps that.
SQUARED_TSRN = ["loss={image = 0, image_squared = 100}", "architecture.backbone.name=tsrn"]
VARIANTS = {
    **{
        name: (name, BACKBONE_OVERRIDES.get(backbone, []))
        for backbone in BACKBONES
        for name in (backbone, f"tpgsr-{backbone}")
    },
    "fixed-generator": ("tpgsr-tsrn", ["optimiser.reader_rate=0"]),
    "three-stages": ("tpgsr-tsrn", ["architecture.stages=3"]),
    "tsrn-squared": ("tbsrn", SQUARED_TSRN),
    "tsrn-telescope": ("telescope", SQUARED_TSRN),
}
COMPARISONS = [
    *((f"The prior, on {backbone}", backbone, f"tpgsr-{backbone}") for backbone in BACKBONES),
    ("Tuning the generator", "fixed-generator", "tpgsr-tsrn"),
    ("Three stages", "tpgsr-tsrn", "three-stages"),
    ("The Telescope losses", "tsrn-squared", "tsrn-telescope"),
]
# The recipe, the overrides and the steps of each run.
AUXILIARY_RUNS = {
    "judge": ("crnn", [*NARROW_RECOGNIZER, "data.batch_columns=4096", "optimiser.learning_rate=4e-3"], 7000),
    "transformer": ("transformer-small", [], 2500),
    "vae": ("vae-small", [], 600),
    "segmenter": ("segmenter-small", [], 400),
}


def run_train_command(*arguments):
    """Run `tpgsr-train` on one core, and return its standard output and its CPU minutes."""
    command = [Path(sys.executable).with_name("tpgsr-train"), *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | SINGLE_CORE_ENVIRONMENT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(stderr.read())
        return stdout.read(), (usage.ru_utime + usage.ru_stime) / 60


class Study:
    """Trains and scores the runs. Each result is cached in `NAME.json` with the settings that produced it."""

    def __init__(self, training_path, test_paths, output_directory, steps, sample_count):
        self._training_path, self._output_directory, self._steps = training_path, output_directory, steps
        self._test_arguments = [*test_paths, *(["--sample", sample_count] if sample_count else [])]

    def train_auxiliary_model(self, name):
        recipe, overrides, steps = AUXILIARY_RUNS[name]
        return self._run_cached(name, recipe, overrides, max(steps * self._steps // STEPS, 1), is_scored=False)

    def run_variant(self, name, seed):
        """As in the paper, the prior generators start from the recognizer that scores the images."""
        recipe, variant_overrides = VARIANTS[name]
        overrides = [*COMMON_OVERRIDES, *variant_overrides]
        overrides += [f"helpers.{model}={self._output_directory / model}" for model in ("transformer", "vae")]
        if recipe.startswith("tpgsr"):
            overrides.append(f"start.reader={self._output_directory / 'judge'}")
        return self._run_cached(f"{name}-{seed}", recipe, [*overrides, f"seed={seed}"], self._steps)

    def _run_cached(self, name, recipe, overrides, steps, is_scored=True):
        result_path, run_directory = self._output_directory / f"{name}.json", self._output_directory / name
        identity = [overrides, steps, list(map(str, self._test_arguments)) if is_scored else []]
        if not result_path.exists() or json.loads(result_path.read_text())["identity"] != identity:
            options = [argument for override in (*overrides, "data.workers=0") for argument in ("--set", override)]
            options += ["--data", self._training_path, "--steps", steps, "--out", run_directory]
            _, minutes = run_train_command("fit", recipe, *options)
            metrics = self._evaluate_run(run_directory) if is_scored else {"minutes": 0}
            result = metrics | {"minutes": minutes + metrics["minutes"], "identity": identity}
            write_file_atomically(result_path, json.dumps(result).encode())
            print(f"{name}: {minutes:.1f} + {metrics['minutes']:.1f} minutes", file=sys.stderr)
        return json.loads(result_path.read_text())

    def _evaluate_run(self, run_directory):
        engine_directory = self._output_directory / "judge"
        options = [
            "--protocol",
            "exact",
            "--judge",
            engine_directory,
            "--segmenter",
            self._output_directory / "segmenter",
        ]
        output, minutes = run_train_command(
            "evaluate", *self._test_arguments, "--checkpoint", run_directory, "--json", *options
        )
        *_, pooled = json.loads(output)["sets"].values()
        engine_name = read_manifest(find_checkpoint(engine_directory)).version
        return {key.replace(engine_name, "judged"): value for key, value in pooled.items()} | {"minutes": minutes}


def compare_runs(baseline_accuracies, variant_accuracies):
    """A difference counts only if every seed of one side beats every seed of the other by `MIN_DIFFERENCE`."""
    if min(variant_accuracies) - max(baseline_accuracies) >= MIN_DIFFERENCE:
        return "held"
    return "did not hold" if min(baseline_accuracies) - max(variant_accuracies) >= MIN_DIFFERENCE else "inconclusive"


def print_tables(results):
    metric_names = ("psnr", "ssim", "text_psnr", "text_ssim")
    accuracies = {name: [run["judged"] for run in runs] for name, runs in results.items()}
    first_run = next(iter(results.values()))[0]
    print("| Run | Accuracy, by seed | PSNR | SSIM | Text PSNR | Text SSIM |\n|" + " --- |" * 6)
    bicubic = [{name: first_run.get(f"{name}_bicubic", math.nan) for name in ("judged", *metric_names)}]
    for name, runs in {"bicubic": bicubic, **results}.items():
        means = (fmean(run.get(metric_name, math.nan) for run in runs) for metric_name in metric_names)
        seed_accuracies = ", ".join(f"{run['judged']:.1f}" for run in runs)
        print(f"| {name} | {seed_accuracies} | " + " | ".join(f"{mean:.4g}" for mean in means) + " |")
    print("\n| Finding | Gain in points | Result |\n|" + " --- |" * 3)
    for finding, baseline, variant in COMPARISONS:
        gain = fmean(accuracies[variant]) - fmean(accuracies[baseline])
        print(f"| {finding} | {gain:+.1f} | {compare_runs(accuracies[baseline], accuracies[variant])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="pairs to train on")
    parser.add_argument("test", type=Path, nargs="+", help="pairs to score")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=STEPS, help="of each variant; auxiliary runs scale with it")
    parser.add_argument("--sample", type=int, default=700, help="score this many crops of each dataset; 0 means all")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    study = Study(arguments.train, arguments.test, arguments.out, arguments.steps, arguments.sample)
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        auxiliary_results = list(pool.map(study.train_auxiliary_model, AUXILIARY_RUNS))
        # The slowest runs start first, so that no core is idle at the end.
        futures = {name: [pool.submit(study.run_variant, name, seed) for seed in SEEDS] for name in reversed(VARIANTS)}
    results = {name: [future.result() for future in futures[name]] for name in VARIANTS}
    print_tables(results)
    minutes = sum(run["minutes"] for runs in (auxiliary_results, *results.values()) for run in runs)
    print(f"\n{minutes / 60:.1f} CPU hours, including evaluation.")


if __name__ == "__main__":
    main()
