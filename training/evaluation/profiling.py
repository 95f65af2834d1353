"""The cost of a recipe's networks on one crop: table 5 of the TPGSR paper, and table 3 of Telescope's supplement."""

import time
from statistics import median

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tpgsr.model.errors import OptionError
from tpgsr.model.networks.tpgsr import TPGSR
from tpgsr.training.evaluation.metrics import MetricKey, Metrics
from tpgsr.training.recipe import Recipe

TIMED_RUN_COUNT = 20


def profile_recipe(recipe: Recipe, device: torch.device) -> Metrics:
    """Return the parameter count, the multiply-adds and the speed in eager float32, on a crop of aspect ratio 4.

    As in the papers, the recognition of the last SR image is excluded.

    Raises:
        OptionError: `recipe` trains an auxiliary model.
    """
    if recipe.auxiliary:
        raise OptionError(f"{recipe.name} trains an auxiliary model, which is not part of inference.")
    network = TPGSR(recipe.architecture).to(device).eval().requires_grad_(False)
    stage_count, height = recipe.architecture.stages, recipe.preprocessing.height
    crop = torch.rand(1, 3, height, 4 * height, device=device)

    def time_forward_pass() -> float:
        start_time, image = time.perf_counter(), crop
        for stage in range(1, stage_count + 1):
            prior = network.recognize(image, stage - 1).char_log_probs.exp() if network.recognizers else None
            image = network.restore(stage, crop, prior)
        (image if stage_count else network.recognize(crop).char_log_probs).cpu()  # Synchronizes with a GPU.
        return time.perf_counter() - start_time

    # The counter cannot see inside fused kernels.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        time_forward_pass()
    recognizers = {network.get_recognizer(stage) for stage in range(max(stage_count, 1)) if network.recognizers}
    modules = (*recognizers, *network.backbones)
    return {
        MetricKey("parameters"): sum(parameter.numel() for module in modules for parameter in module.parameters()),
        MetricKey("multiply_adds"): counter.get_total_flops() / 2e9,
        MetricKey("crops_per_second"): 1 / median(time_forward_pass() for _ in range(TIMED_RUN_COUNT)),
    }
