"""Finds the lines of a crop that is not tight: one with wide margins, or with several stacked lines.

A crop that may be loose gets line proposals from `layout.segmentation`, and the first recognizer reads them.
`line_selection` then chooses among the proposals and the whole crop.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpgsr.model.imaging.arrays import get_size
from tpgsr.model.imaging.regions import to_quadrilateral
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.line_selection import (
    LineSelectionConfig,
    Proposal,
    appears_stacked,
    may_be_page,
    select_block,
)
from tpgsr.model.inference.orientation import OrientationSearch, count_characters, score_evidence, score_orientation
from tpgsr.model.inference.text_block import TextBlock, VerticalTextBlock
from tpgsr.model.layout.geometry import LineBox
from tpgsr.model.layout.looseness import measure_crop
from tpgsr.model.layout.rows import arrange_horizontally, split_rows
from tpgsr.model.options import Options


@dataclass(frozen=True)
class LineSearchConfig:
    """Which crops are searched, and which proposals are read. The statistics are those of `layout.looseness`."""

    min_side: int = 12
    """A crop with a shorter side has no room for both legible text and margins."""
    max_confidence: float = 0.9
    """The `raw_confidence` at which a crop or a line needs no further search."""
    max_character_aspect: float = 2.0
    """A crop is searched if its width / (height × text length) exceeds this, as that of a table cell does."""
    max_margin_row_fraction: float = 0.4
    """Below this row fraction, a crop has empty margins."""
    max_code_confidence: float = 0.6
    max_code_row_fraction: float = 0.62
    min_code_detail: float = 0.85
    """A text with digits is searched within these limits. Plates gain from smaller margins, but words do not."""
    max_clutter_confidence: float = 0.1
    min_clutter_detail: float = 1.25
    """Within these limits, a crop may be a page or have text among clutter."""
    max_tight_fraction: float = 0.7
    """A crop is tight if its most salient line spans this fraction of both its width and its height."""
    max_retry_confidence: float = 0.1
    """The search for a panel among clutter runs only if the whole crop is below this confidence."""
    max_proposals: int = 7
    max_retry_proposals: int = 3
    max_overlap: float = 0.4
    horizontal_margin: float = 0.4
    vertical_margin: float = 0.17
    """The margins around a proposal, as fractions of its height."""
    min_line_height: float = 7
    """In pixels."""
    max_single_line_height: int = 64
    min_single_line_salience: float = 0.3
    """In a crop of at most that height that does not appear stacked, fainter proposals than this are not read."""
    min_rotation_salience: float = 0.5
    """Fainter proposals than this, relative to the most salient, are read only as they are."""
    min_vertical_aspect: float = 1.8
    min_vertical_length: int = 3
    max_vertical_length: int = 32
    """A crop with this height / width and this many rows may be one text, written from top to bottom."""
    selection: LineSelectionConfig = field(default_factory=LineSelectionConfig)


class LineSearch:
    """Proposes lines in the crops that appear loose, and keeps those that the first recognizer can read."""

    def __init__(self, orientation: OrientationSearch, config: LineSearchConfig) -> None:
        self._orientation = orientation
        self._config = config

    def run(self, states: Sequence[CropState], options: Sequence[Options]) -> list[TextBlock]:
        """Return the block of every state, which has the options at the same index."""
        blocks = {state: TextBlock(state, [state]) for state in states}
        may_rotate = {
            state: state_options.rotate
            for state, state_options in zip(states, options, strict=True)
            if self._may_be_loose(state)
        }
        vertical_blocks = self._read_vertical_text([state for state, is_allowed in may_rotate.items() if is_allowed])
        proposals: dict[CropState, list[Proposal]] = {state: [] for state in may_rotate if state not in vertical_blocks}
        for propose in (self._propose_first, self._propose_again):
            boxes = {state: propose(blocks[state]) for state in proposals}
            for state, new_proposals in self._read(boxes, may_rotate).items():
                proposals[state] += new_proposals
                blocks[state] = select_block(state, proposals[state], self._config.selection)
        return list((blocks | vertical_blocks).values())

    def _may_be_loose(self, state: CropState) -> bool:
        config, prediction = self._config, state.predictions[0]
        width, height = get_size(state.image)[:: -1 if state.rotation % 180 else 1]
        if min(width, height) < config.min_side:
            return False
        if (
            state.image.shape[0] > config.min_vertical_aspect * state.image.shape[1]
            and prediction.raw_confidence < config.max_confidence
        ):
            return True
        if appears_stacked(state, config.selection) or may_be_page(state, config.selection):
            return True
        if width / height > config.max_character_aspect * max(len(prediction.text), 1):
            return True
        # A small line in a large crop may be read, confidently, as nothing or as one dash.
        confidence = prediction.raw_confidence if count_characters(state) > 1 else 0
        if confidence >= config.max_confidence:
            return False
        row_fraction, detail = measure_crop(state.model_input)
        has_margins = row_fraction < config.max_margin_row_fraction
        is_cluttered = confidence < config.max_clutter_confidence and detail > config.min_clutter_detail
        is_loose_code = (
            any(map(str.isdigit, prediction.text))
            and confidence < config.max_code_confidence
            and row_fraction < config.max_code_row_fraction
            and detail > config.min_code_detail
        )
        return has_margins or is_cluttered or is_loose_code

    def _read_vertical_text(self, states: Sequence[CropState]) -> dict[CropState, TextBlock]:
        """Return a block for each tall crop whose characters are legible when set side by side."""
        config, candidates = self._config, []
        for state in states:
            width, height = get_size(state.image)
            rows = split_rows(state.image) if height > config.min_vertical_aspect * width else []
            if config.min_vertical_length <= len(rows) <= config.max_vertical_length:
                candidates.append((state, *arrange_horizontally(state.image, rows)))
        lines = self._orientation.run([image for _, image, _ in candidates], [False] * len(candidates))
        return {
            state: VerticalTextBlock(state, [line], [to_quadrilateral(box.corners) for box in boxes])
            for (state, _, boxes), line in zip(candidates, lines, strict=True)
            if len(line.predictions[0].text.replace(" ", "")) == len(boxes)
            and score_orientation(line) > config.selection.min_score
            and score_evidence(line) > score_evidence(state)
        }

    def _propose_first(self, block: TextBlock) -> list[LineBox]:
        return self._propose_components(block.crop, is_cluttered=False)

    def _propose_again(self, block: TextBlock) -> list[LineBox]:
        """Return other boxes for a `block` that the first proposals have not resolved."""
        config, crop, boxes = self._config, block.crop, []
        is_confident = [line.predictions[0].raw_confidence >= config.max_confidence for line in block.lines]
        if block.lines and appears_stacked(crop, config.selection):
            rows = split_rows(crop.image)
            is_resolved = len(block.lines) == len(rows) and all(is_confident)
            boxes += rows if 2 <= len(rows) <= config.max_proposals and not is_resolved else []
        if is_confident == [False] and crop.predictions[0].raw_confidence < config.max_retry_confidence:
            boxes += self._propose_components(crop, is_cluttered=True)
        return boxes

    def _propose_components(self, state: CropState, is_cluttered: bool) -> list[LineBox]:
        from tpgsr.model.layout.segmentation import propose_lines  # Imports OpenCV.

        config = self._config
        width, height = get_size(state.image)
        candidates = propose_lines(state.image, is_cluttered=is_cluttered)
        extent = min(candidates[0].width / width, candidates[0].height / height) if candidates else 0
        if extent >= config.max_tight_fraction and not may_be_page(state, config.selection):
            return []
        is_single_line = not appears_stacked(state, config.selection) and height <= config.max_single_line_height
        min_score = config.min_single_line_salience * candidates[0].score if candidates and is_single_line else 0
        boxes: list[LineBox] = []
        for box in candidates:
            if box.height < config.min_line_height or (box.score < min_score and not candidates[0].is_on_same_row(box)):
                continue
            if all(other.measure_overlap(box) < config.max_overlap for other in boxes):
                boxes.append(box)
        return [
            box.add_margins(
                config.horizontal_margin * box.height, config.vertical_margin * box.height
            ).align_to_pixels()
            for box in boxes[: config.max_retry_proposals if is_cluttered else config.max_proposals]
        ]

    def _read(
        self, boxes: Mapping[CropState, list[LineBox]], may_rotate: Mapping[CropState, bool]
    ) -> dict[CropState, list[Proposal]]:
        """Run the first recognizer on the `boxes` of all crops together."""
        pairs = [(state, box) for state, state_boxes in boxes.items() for box in state_boxes]
        if not pairs:
            return {}
        from tpgsr.model.layout.segmentation import crop_line

        images = [crop_line(state.image, box) for state, box in pairs]
        line_states = self._orientation.run(
            images,
            [
                may_rotate[state] and box.score >= self._config.min_rotation_salience * boxes[state][0].score
                for state, box in pairs
            ],
        )
        proposals: dict[CropState, list[Proposal]] = {}
        for (state, box), line_state in zip(pairs, line_states, strict=True):
            proposals.setdefault(state, []).append(Proposal(box, line_state))
        return proposals
