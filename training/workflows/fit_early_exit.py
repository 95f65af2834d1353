"""Fits the early exit thresholds: the fewest stages that keep the accuracy of running all of them."""

from collections.abc import Iterable, Sequence
from itertools import product, tee

import numpy as np
from numpy.typing import NDArray

from tpgsr.model.alphabet import Alphabet
from tpgsr.model.checkpoints.manifest import ExitThresholds, InferenceConfig
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.inference.early_exit import compute_exit_scores, should_exit, skips_all_stages
from tpgsr.model.inference.tasks import Task
from tpgsr.model.options import Options
from tpgsr.model.pipeline import Pipeline
from tpgsr.training.evaluation.metrics import is_correct
from tpgsr.training.structures import Sample

MAX_ACCURACY_LOSS = 0.001
"""On the fitted crops. The loss on new crops is larger, because the fit selects among many thresholds."""
MIN_CROP_COUNT = 1000
"""With fewer crops, the thresholds would follow a handful of them."""
_CANDIDATES = list(product([0.4, 0.5, 0.6, 0.7, 0.8, 0.9], [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]))
_STAGE_COSTS = np.geomspace(0.1, 0.001, 25)  # In units of accuracy per stage and crop, highest first.


def fit_early_exit(checkpoint: Checkpoint, samples: Iterable[Sample], device: str) -> InferenceConfig:
    """Return the inference config of `checkpoint`, with thresholds fitted to `samples`, which it was not trained on.

    The config is unchanged if the model has no stage, or fewer than `MIN_CROP_COUNT` samples have one line of text.
    """
    architecture, inference = checkpoint.manifest.architecture, checkpoint.manifest.inference
    if not architecture.stages:
        return inference
    decoder = Decoder(Alphabet(architecture.alphabet), checkpoint.words, inference)
    samples, inputs = tee(samples)
    tasks = (Task([sample.lr_image], Options(stages=architecture.stages)) for sample in inputs)
    scores, correct = [], []
    for (_, states), sample in zip(Pipeline(checkpoint, device).run_with_intermediates(tasks), samples, strict=True):
        if (
            len(states) == 1
            and len(predictions := states[0].predictions) > 1
            and not skips_all_stages(predictions[0], inference)
        ):
            prefixes = [predictions[: stage + 1] for stage in range(len(predictions))]
            texts = [decoder.decode_crops([prefix], Options()).text for prefix in prefixes]
            scores.append([compute_exit_scores(prefix) for prefix in prefixes[:-1]])
            correct.append([is_correct(text, sample.text, sample.label_mode) for text in texts])
    if len(correct) < MIN_CROP_COUNT:
        return inference
    thresholds = select_exit_thresholds(np.array(scores), np.array(correct))
    return inference.model_copy(update={"exit_thresholds": thresholds})


def select_exit_thresholds(scores: NDArray[np.float64], correct: NDArray[np.bool_]) -> tuple[ExitThresholds, ...]:
    """Return the thresholds for the highest cost per stage that loses at most `MAX_ACCURACY_LOSS`.

    Args:
        scores: The `ExitScores` before every stage, (crops, stages, 3).
        correct: Whether the text is correct after 0, 1, ... stages, (crops, stages + 1).
    """
    exits = np.array(  # (stages, candidates, crops)
        [[should_exit(stage_scores, *candidate) for candidate in _CANDIDATES] for stage_scores in scores.swapaxes(0, 1)]
    )
    for stage_cost in _STAGE_COSTS:
        choices = _maximize_reward(exits, correct - stage_cost * np.arange(correct.shape[1]))
        if _compute_mean_reward(exits, choices, correct) >= correct[:, -1].mean() - MAX_ACCURACY_LOSS:
            break
    return tuple(ExitThresholds(certain=_CANDIDATES[index][0], illegible=_CANDIDATES[index][1]) for index in choices)


def _maximize_reward(exits: NDArray[np.bool_], rewards: NDArray[np.float64]) -> list[int]:
    """Choose one candidate per stage by coordinate ascent, from the last stage to the first."""
    choices = [_CANDIDATES.index((0.9, 0.0))] * len(exits)
    for stage in 2 * list(reversed(range(len(exits)))):
        trials = [[*choices[:stage], index, *choices[stage + 1 :]] for index in range(len(_CANDIDATES))]
        choices = max(trials, key=lambda trial: _compute_mean_reward(exits, trial, rewards))
    return choices


def _compute_mean_reward(
    exits: NDArray[np.bool_], choices: Sequence[int], rewards: NDArray[np.float64] | NDArray[np.bool_]
) -> float:
    """`rewards` is (crops, stages + 1), by the number of stages that ran."""
    stage_counts = np.logical_and.accumulate(~exits[range(len(exits)), choices]).sum(0)
    return float(rewards[np.arange(len(rewards)), stage_counts].mean())
