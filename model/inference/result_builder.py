"""Assembles the `Result` of a task from its decoded crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageOps

from tpgsr.model.config import Layout
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.imaging.arrays import get_scaled_size, get_size
from tpgsr.model.imaging.regions import clip_corners, get_region_corners, map_crop_corners
from tpgsr.model.inference.orientation import score_orientation
from tpgsr.model.inference.tasks import Task
from tpgsr.model.inference.text_block import TextBlock, join_transcripts, render_composite
from tpgsr.model.inference.visualization import build_steps
from tpgsr.model.options import EnhanceOptions
from tpgsr.model.results import Line, Result, Transcript

_MIN_DETECTION_UPRIGHT_PROBABILITY = 0.3
_MAX_SHORT_TEXT_LENGTH = 2
_MIN_SHORT_DETECTION_SCORE = 0.7
_CONTRAST_CUTOFF_PERCENT = 0.5


@dataclass(frozen=True)
class DecodedCrop:
    crop_index: int
    """The index in `Task.crops` of the crop, or of the frame that a merged burst is aligned with."""
    block: TextBlock
    transcript: Transcript
    line_transcripts: list[Transcript]


def is_false_detection(block: TextBlock, transcript: Transcript) -> bool:
    """Return whether a detected region is more likely texture or an object than text."""
    if transcript.status in ("no_text", "needs_detection"):
        return True
    prediction = block.lines[0].predictions[0]
    if prediction.layout_probs[Layout.UPRIGHT] < _MIN_DETECTION_UPRIGHT_PROBABILITY:
        return True
    is_short = len(prediction.text) <= _MAX_SHORT_TEXT_LENGTH
    return is_short and score_orientation(block.lines[0]) < _MIN_SHORT_DETECTION_SCORE


class ResultBuilder:
    """Builds the results of the model `version`."""

    def __init__(self, decoder: Decoder, version: str) -> None:
        self._decoder = decoder
        self._version = version

    def build(self, task: Task, crops: Sequence[DecodedCrop]) -> Result:
        """Return the result of `task`. `crops` has one entry, except for a composite or a false detection."""
        options = task.options
        is_single_crop = bool(crops) and task.background is None
        transcript = crops[0].transcript if is_single_crop else join_transcripts([crop.transcript for crop in crops])
        fields: dict[str, Any] = {**vars(transcript), "rotation": 0}
        if transcript.status == "ok" and transcript.confidence < options.min_confidence:
            fields["status"] = "low_confidence"
        if is_single_crop:
            block = crops[0].block
            first_line = (block.lines or [block.crop])[0]
            fields |= {"rotation": first_line.rotation, "region": task.get_region(crops[0].crop_index)}
            if len(block.lines) > 1:
                fields["lines"] = tuple(_build_lines(task, crops[0]))
            if isinstance(options, EnhanceOptions) and options.explain:
                fields["steps"] = build_steps(first_line, self._decoder)
        else:
            fields["lines"] = tuple(line for crop in crops for line in _build_lines(task, crop))
        states = [state for crop in crops for state in crop.block.lines]
        return Result(
            **fields,
            stages=max((len(state.stage_outputs) for state in states), default=0),
            model=self._version,
            image=_render_image(task, crops, options) if isinstance(options, EnhanceOptions) else None,
            image_index=task.image_index,
        )


def _build_lines(task: Task, crop: DecodedCrop) -> list[Line]:
    size = get_size(task.crops[crop.crop_index])
    crop_corners = task.get_region(crop.crop_index) or get_region_corners((0, 0, *size), size)
    if len(crop.block.lines) <= 1:
        return [Line(crop.transcript.text, crop.transcript.confidence, crop_corners)]
    block_size = get_size(crop.block.crop.image)
    return [
        Line(line.text, line.confidence, map_crop_corners(clip_corners(region, block_size), block_size, crop_corners))
        for line, region in zip(crop.line_transcripts, crop.block.regions, strict=True)
        if line.text
    ]


def _render_image(task: Task, crops: Sequence[DecodedCrop], options: EnhanceOptions) -> Image.Image | None:
    originals = [task.crops[crop.crop_index] for crop in crops]
    images = [
        crop.block.render(get_scaled_size(original, options.scale))
        for crop, original in zip(crops, originals, strict=True)
    ]
    if task.background is not None:
        regions = [region for crop in crops if (region := task.get_region(crop.crop_index))]
        size = task.background.width * options.scale, task.background.height * options.scale
        images = [render_composite(task.background, size, regions, originals, images)]
    if not images:
        return None
    if options.auto_contrast:
        return ImageOps.autocontrast(images[0], _CONTRAST_CUTOFF_PERCENT, preserve_tone=True)
    return images[0]
