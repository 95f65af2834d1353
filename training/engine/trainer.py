"""The training loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from tpgsr.model.checkpoints.manifest import RUN_CHECKPOINT_SUBDIRECTORY, TrainingRun
from tpgsr.model.networks.tensors import select_fastest_dtype
from tpgsr.training.engine.callbacks import Callback
from tpgsr.training.engine.cuda_graphs import GraphedBatchFunction
from tpgsr.training.engine.optimizer import OptimizerGroup, create_ema
from tpgsr.training.engine.state import InputFingerprints, Progress, TrainingState, save_state
from tpgsr.training.engine.tasks import TrainingTask
from tpgsr.training.recipe import Recipe
from tpgsr.training.structures import Batch

# Under autocast, cuDNN runs recurrent layers in float16, where the gradients of a large batch would underflow.
LOSS_SCALE = 256
LOSS_AVERAGING_STEPS = 100


class Trainer:
    """Trains `task` until the recipe's budget is used, and saves `checkpoint/` and `state.pt` in `run_directory`."""

    def __init__(
        self,
        recipe: Recipe,
        task: TrainingTask,
        run_directory: Path,
        device: torch.device,
        input_fingerprints: InputFingerprints,
    ) -> None:
        self.progress = Progress()
        self._recipe = recipe
        self._task = task
        self._run_directory = run_directory
        self._device = device
        self._input_fingerprints = input_fingerprints
        self._optimizer = OptimizerGroup(task.network, task.get_parameter_groups(), recipe.optimizer)
        self._ema = create_ema(task.network, recipe.optimizer.ema_decay)
        self._uses_bfloat16 = select_fastest_dtype(device) == torch.bfloat16

    @property
    def progress_fraction(self) -> float:
        """The fraction of the budget that is used, from 0 to 1."""
        return self._recipe.budget.get_progress_fraction(self.progress.steps, self.progress.minutes)

    def restore_state(self, state: TrainingState) -> None:
        """Resume from `state`, which must have been saved with the same recipe."""
        self.progress = state.progress
        self._task.network.load_state_dict(state.network_weights)
        self._ema.module.load_state_dict(state.ema_weights)
        self._ema.n_averaged.fill_(state.progress.steps)
        self._optimizer.load_state_dict(state.optimizer_states)

    def train(self, batches: Iterator[Batch], callbacks: Sequence[Callback] = ()) -> None:
        """Train on `batches`, an endless iterator on the device. Save every `save_minutes` and at the end."""
        accumulate_gradients: Callable[[Batch], dict[str, Tensor]] = self._accumulate_gradients
        if self._recipe.cuda_graphs and self._device.type == "cuda":
            accumulate_gradients = GraphedBatchFunction(accumulate_gradients, self._device)
        batch = next(batches)
        start_time = time.monotonic() - 60 * self.progress.minutes
        last_save_minutes = self.progress.minutes
        while self.progress_fraction < 1:
            for _ in range(self._recipe.optimizer.batches_per_step):
                loss_terms = accumulate_gradients(batch)
                self.progress.samples += len(batch.lr_images)
                batch = next(batches)  # A GPU is still computing, so loading overlaps with it.
            self._update_weights(loss_terms)
            self.progress.minutes = (time.monotonic() - start_time) / 60
            for callback in callbacks:
                callback.on_step(self.progress, self.progress_fraction)
            if self.progress_fraction < 1 and self.progress.minutes - last_save_minutes >= self._recipe.save_minutes:
                self._save(callbacks)
                last_save_minutes = self.progress.minutes
        self._save(callbacks)

    def _accumulate_gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Run the forward and backward passes, and return the loss terms."""
        # A CUDA graph cannot capture autocast's weight cache.
        with torch.autocast(self._device.type, torch.bfloat16, self._uses_bfloat16, cache_enabled=False):
            loss, loss_terms = self._task.compute_losses(batch)
        (loss * LOSS_SCALE / self._recipe.optimizer.batches_per_step).backward()
        return {name: value.detach() for name, value in loss_terms.items()}

    def _update_weights(self, loss_terms: dict[str, Tensor]) -> None:
        progress = self.progress
        was_applied = self._optimizer.step(self.progress_fraction, LOSS_SCALE)
        self._ema.update_parameters(self._task.network)
        progress.steps += 1
        if not was_applied:
            progress.skipped_steps += 1
            return
        window_steps = min(progress.steps - progress.skipped_steps, LOSS_AVERAGING_STEPS)
        for name, term in loss_terms.items():
            average = progress.losses.get(name, value := term.item())
            progress.losses[name] = average + (value - average) / window_steps

    def _save(self, callbacks: Sequence[Callback]) -> None:
        self._run_directory.mkdir(parents=True, exist_ok=True)
        state = TrainingState(
            self._recipe.model_dump(mode="json"),
            self._input_fingerprints,
            self.progress,
            self._task.network.state_dict(),
            self._ema.module.state_dict(),
            self._optimizer.state_dict(),
        )
        save_state(state, self._run_directory)
        # The manifest has its own fields for the architecture, and must not record local paths.
        excluded_fields = {"architecture", "auxiliary", "preprocessing", "init", "auxiliary_models"}
        run = TrainingRun(
            recipe=self._recipe.model_dump(mode="json", exclude=excluded_fields),
            samples=self.progress.samples,
            minutes=round(self.progress.minutes, 1),
            device=self._device.type,
        )
        checkpoint_directory = self._run_directory / RUN_CHECKPOINT_SUBDIRECTORY
        scores = self._task.save_checkpoint(self._ema.module, run, self.progress.losses, checkpoint_directory)
        for callback in callbacks:
            callback.on_save(self.progress, scores)
