"""Chooses the lines of a crop among the proposals that the first recognizer has read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tpgsr.model.config import Layout
from tpgsr.model.imaging.arrays import get_size
from tpgsr.model.imaging.regions import to_quadrilateral
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.orientation import count_characters, score_evidence, score_orientation
from tpgsr.model.inference.text_block import TextBlock
from tpgsr.model.layout.geometry import LineBox, sort_reading_order


@dataclass(frozen=True)
class LineSelectionConfig:
    """The thresholds of the selection. A score is a `score_orientation`, and evidence is a `score_evidence`."""

    max_lines: int = 4
    min_score: float = 0.5
    """The score from which a proposal is text."""
    min_evidence_ratio: float = 1.1
    """The lines replace the whole crop if their evidence is this many times higher."""
    min_vote_ratio: float = 0.7
    """Another view of a single line votes on its text if it has this fraction of the line's evidence."""
    max_overlap: float = 0.4
    min_relative_height: float = 0.5
    """A line that is lower than this, relative to the main line, is left out, as the small print on a plate is."""
    min_relative_salience: float = 0.1
    min_word_evidence: float = 2.5
    min_clear_score: float = 0.85
    """A second line needs a word's evidence, or it must be salient in a stacked crop. With a clear score, it is enough
    that it is salient or on the row of the main line."""
    min_stacked_probability: float = 0.1
    max_rotated_confidence: float = 0.5
    """A crop that was rotated, but is still below this confidence, may be stacked too."""
    min_page_side: int = 200
    """In pixels. A smaller crop is a page only if it has more than `max_lines`."""
    max_page_line_fraction: float = 0.09
    """A cluttered crop is a page if its main line is lower than this fraction of its shorter side."""
    max_illegible_confidence: float = 0.5
    max_illegible_score: float = 0.65
    """A prediction is illegible below the confidence, if it is also below the score or a word's evidence."""


class Proposal(NamedTuple):
    box: LineBox
    state: CropState


def appears_stacked(crop: CropState, config: LineSelectionConfig) -> bool:
    """Return whether the first recognizer's prediction suggests that `crop` has several lines."""
    prediction = crop.predictions[0]
    return prediction.layout_probs[Layout.STACKED] > config.min_stacked_probability or (
        crop.rotation != 0 and prediction.raw_confidence < config.max_rotated_confidence
    )


def _is_illegible(crop: CropState, config: LineSelectionConfig) -> bool:
    """Return whether the first recognizer reads `crop` as nothing, or as a few arbitrary characters."""
    if not count_characters(crop):
        return True
    return crop.predictions[0].raw_confidence < config.max_illegible_confidence and (
        score_evidence(crop) < config.min_word_evidence or score_orientation(crop) < config.max_illegible_score
    )


def may_be_page(crop: CropState, config: LineSelectionConfig) -> bool:
    """Return whether `crop` is large, and illegible as one line."""
    return min(get_size(crop.image)) >= config.min_page_side and _is_illegible(crop, config)


def select_block(crop: CropState, proposals: Sequence[Proposal], config: LineSelectionConfig) -> TextBlock:
    """Return the block of `crop`: some of `proposals`, the whole crop as one line, or no lines if it is a page."""
    readable = [proposal for proposal in proposals if _is_readable(proposal.state, config.min_score)]
    lines = _select_lines(crop, readable, config)
    is_better = sum(score_evidence(line.state) for line in lines) > config.min_evidence_ratio * score_evidence(crop)
    if _is_page(crop, proposals, lines if is_better else [], config):
        return TextBlock(crop, [])
    if is_better:
        states_by_box = dict(lines)
        boxes = sort_reading_order(list(states_by_box), lines[0].state.rotation)
        block = TextBlock(crop, [states_by_box[box] for box in boxes], [to_quadrilateral(box.corners) for box in boxes])
    else:
        block = TextBlock(crop, [crop], may_be_page=may_be_page(crop, config))
    if lines and len(block.lines) == 1:
        views = [
            crop,
            *(view.state for view in readable if view.box.measure_overlap(lines[0].box) > config.max_overlap),
        ]
        min_evidence = config.min_vote_ratio * score_evidence(block.lines[0])
        min_length = count_characters(block.lines[0])  # A fragment would veto the characters that it lacks.
        block.views = [
            view
            for view in views
            if view not in block.lines and score_evidence(view) > min_evidence and count_characters(view) >= min_length
        ]
    return block


def _select_lines(crop: CropState, readable: Sequence[Proposal], config: LineSelectionConfig) -> list[Proposal]:
    """Return the main line, followed by the other lines of the same text."""
    ranked = sorted(readable, key=lambda line: -score_evidence(line.state))
    if not ranked:
        return []
    # Small print may have more characters than the main line.
    anchor = max(ranked, key=lambda line: score_evidence(line.state) * line.box.thickness)
    main = next(line for line in ranked if line.box.measure_overlap(anchor.box) > config.max_overlap)
    is_stacked = appears_stacked(crop, config)
    lines = [main]
    for line in ranked:
        is_salient = not line.box.score or line.box.score >= config.min_relative_salience * main.box.score
        is_clear = score_orientation(line.state) >= config.min_clear_score
        is_text = (
            score_evidence(line.state) >= config.min_word_evidence
            or (is_salient and (is_stacked or is_clear))
            or (is_clear and main.box.is_on_same_row(line.box))
        )
        if (
            is_text
            and config.min_relative_height <= line.box.thickness / main.box.thickness <= 1 / config.min_relative_height
            and line.state.rotation == main.state.rotation
            and all(other.box.measure_overlap(line.box) < config.max_overlap for other in lines)
        ):
            lines.append(line)
    return lines


def _is_page(
    crop: CropState, proposals: Sequence[Proposal], lines: Sequence[Proposal], config: LineSelectionConfig
) -> bool:
    others = [
        proposal
        for proposal in proposals
        if all(line.box.measure_overlap(proposal.box) < config.max_overlap for line in lines)
    ]
    other_word_count = sum(score_evidence(other.state) >= config.min_word_evidence for other in others)
    if len(lines) + other_word_count > config.max_lines:
        return True
    short_side = min(get_size(crop.image))
    if short_side < config.min_page_side or not lines:
        return False
    main = lines[0]
    # A proposal that spans half the crop may be a whole sheet of paper.
    if len(lines) == 1 and _is_illegible(main.state, config) and (others or main.box.thickness > short_side / 2):
        return _is_illegible(crop, config)
    return bool(others) and main.box.thickness < config.max_page_line_fraction * short_side


def _is_readable(state: CropState, min_score: float) -> bool:
    return count_characters(state) > 0 and score_orientation(state) >= min_score
