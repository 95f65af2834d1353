"""Writes synthetic pairs as a dataset that `fit` and `evaluate` read."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from PIL import Image

from tpgsr.model.config import Layout
from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.png import encode_png
from tpgsr.training.data.datasets import LABELS_FILE
from tpgsr.training.synthesis.generator import SampleGenerator


def export_pairs(generator: SampleGenerator, output_directory: Path, count: int, seed: int) -> Iterator[int]:
    """Writes `count` pairs and their label file, and yields each pair's index once it is written.

    Only upright samples are written, because a label file cannot describe another layout.

    Raises:
        OptionError: `output_directory` is not empty.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        raise OptionError(f"{output_directory} is not empty. Choose a new directory.")
    for subdirectory in ("lr", "hr"):
        (output_directory / subdirectory).mkdir(parents=True)
    rng = Random(seed)
    with (output_directory / LABELS_FILE).open("w", encoding="utf-8", newline="\n") as label_file:
        for index in range(count):
            sample = generator.sample(rng)
            while sample.layout != Layout.UPRIGHT or sample.hr_image is None:
                sample = generator.sample(rng)
            images = {f"lr/{index:07}.png": sample.lr_image, f"hr/{index:07}.png": sample.hr_image}
            for name, image in images.items():
                (output_directory / name).write_bytes(encode_png(Image.fromarray(image)))
            label_file.write("\t".join((*images, sample.text)) + "\n")
            yield index
