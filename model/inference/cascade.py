"""Runs the super-resolution stages, with early exit."""

from collections.abc import Mapping

import numpy as np

from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.inference.batching import batch_by_width
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.early_exit import compute_exit_scores, should_exit, skips_all_stages
from tpgsr.model.options import EnhanceOptions, Options
from tpgsr.model.runtimes.loader import LoadedModel


class Cascade:
    """Every stage super-resolves the input crop under the previous prediction, and recognizes the result."""

    def __init__(self, model: LoadedModel, decoder: Decoder) -> None:
        self._networks = model.networks
        self._stage_count = model.manifest.architecture.stages
        self._inference = model.inference
        self._decoder = decoder

    def run(self, options_by_state: Mapping[CropState, Options]) -> None:
        """Append to every state one stage output and one prediction per stage that its options require."""
        states = list(options_by_state)
        for stage in range(1, self._stage_count + 1):
            states = [state for state in states if self._should_run_stage(stage, state, options_by_state[state])]
            model_inputs = [state.model_input for state in states]
            for indices, images in batch_by_width(model_inputs, self._networks.max_batch_columns):
                prior = np.stack([states[index].predictions[-1].probs for index in indices])
                sr_images, recognition = self._networks.run_stage(stage, images, prior)
                predictions = self._decoder.build_predictions(*recognition)
                for index, sr_image, prediction in zip(indices, sr_images, predictions, strict=True):
                    states[index].stage_outputs.append(sr_image)
                    states[index].predictions.append(prediction)

    def _should_run_stage(self, stage: int, state: CropState, options: Options) -> bool:
        if options.stages != "auto":
            return stage <= options.stages
        if stage == 1 and isinstance(options, EnhanceOptions) and (options.explain or not self._networks.has_refiner):
            return True  # The result contains this stage's image.
        if skips_all_stages(state.predictions[0], self._inference):
            return False
        thresholds = self._inference.get_exit_thresholds(stage)
        # A lexicon or a pattern can identify a text that is illegible without it.
        illegible_threshold = 0 if options.constrained else thresholds.illegible
        return not should_exit(compute_exit_scores(state.predictions), thresholds.certain, illegible_threshold)
