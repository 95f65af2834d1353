"""The lines of text in one crop, from decoding to the enhanced image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
from PIL import Image

from tpgsr.model.alphabet import BLANK, Alphabet
from tpgsr.model.decoding.decoder import Decoder
from tpgsr.model.decoding.prediction import Prediction
from tpgsr.model.imaging.arrays import RGBArray, get_scaled_size
from tpgsr.model.imaging.regions import Quadrilateral
from tpgsr.model.inference.crop_state import CropState
from tpgsr.model.inference.postprocessing import render_enhanced_image
from tpgsr.model.options import Options
from tpgsr.model.results import Alternative, Transcript

# A page that is read as one line gives a few characters, or a longer text at a confidence near 0.
_MIN_WORD_LENGTH = 4
_MIN_WORD_CONFIDENCE = 0.1
_MIN_SHORT_TEXT_CONFIDENCE = 0.5


@dataclass(eq=False)
class TextBlock:
    """A crop and its lines. A tight crop is its own single line, and a whole page has none."""

    crop: CropState
    """The state of the whole crop."""
    lines: list[CropState]
    """In reading order."""
    regions: list[Quadrilateral] = field(default_factory=list)
    """The position of each line in the crop. Empty if the crop is its own line."""
    views: list[CropState] = field(default_factory=list)
    """Other images of a single line: tighter or looser crops, or frames. They run no stage, but vote on the text."""
    may_be_page: bool = False
    """Whether the crop is large, and the first recognizer read neither it nor a line in it."""

    def render(self, size: tuple[int, int]) -> Image.Image:
        """Return the crop at `size`, with every line enhanced."""
        if not self.regions:
            return render_enhanced_image(self.crop, size)
        scale = max(round(size[0] / self.crop.image.shape[1]), 1)
        enhanced = [render_enhanced_image(line, get_scaled_size(line.image, scale)) for line in self.lines]
        originals = [line.image for line in self.lines]
        return render_composite(Image.fromarray(self.crop.image), size, self.regions, originals, enhanced)


class VerticalTextBlock(TextBlock):
    """Upright characters written from top to bottom. Its one line has them side by side, and each has a region."""

    def render(self, size: tuple[int, int]) -> Image.Image:
        [line], count = self.lines, len(self.regions)
        scale = max(round(size[0] / self.crop.image.shape[1]), 1)
        enhanced_line = np.asarray(render_enhanced_image(line, get_scaled_size(line.image, scale)))
        enhanced = [Image.fromarray(character) for character in np.hsplit(enhanced_line, count)]
        originals = np.hsplit(line.image, count)
        return render_composite(Image.fromarray(self.crop.image), size, self.regions, originals, enhanced)


def render_composite(
    image: Image.Image,
    size: tuple[int, int],
    regions: Sequence[Quadrilateral],
    originals: Sequence[RGBArray],
    enhanced: Sequence[Image.Image],
) -> Image.Image:
    """Return `image` at `size`, with the `enhanced` version of each of the `originals` blended into its region."""
    from tpgsr.model.layout.composite import EnhancedRegion, blend_regions  # Imports OpenCV.

    return blend_regions(image, map(EnhancedRegion, regions, originals, map(np.asarray, enhanced), strict=True), size)


class BlockDecoder:
    """Decodes the text of a `TextBlock`."""

    def __init__(self, decoder: Decoder, alphabet: Alphabet) -> None:
        self._decoder = decoder
        separator_classes = [BLANK, alphabet.find_class(" ") or BLANK, BLANK]
        self._separator_probs = (np.arange(len(alphabet)) == np.c_[separator_classes]).astype(np.float32)

    def decode(self, block: TextBlock, options: Options) -> tuple[Transcript, list[Transcript]]:
        """Return the transcript of the whole block, and that of each line.

        A block that `may_be_page` loses its line, unless the stages have made it legible, as they may a curved word.
        """
        if not block.lines:
            return Transcript(text="", confidence=0, status="needs_detection"), []
        if len(block.lines) == 1:
            predictions = block.lines[0].predictions + [view.predictions[0] for view in block.views]
            transcript = self._decoder.decode_crops([predictions], options)
            if not block.may_be_page or _is_legible(transcript):
                return transcript, [transcript]
            block.lines.clear()
            block.crop.stage_outputs.clear()
            return self.decode(block, options)
        # `pattern` and `lexicon` describe the whole text, so they apply to the concatenated lines.
        line_options = options.model_copy(update={"pattern": None, "lexicon": ()})
        transcripts = [self._decoder.decode_crops([line.predictions], line_options) for line in block.lines]
        if options.pattern or options.lexicon:
            return self._decoder.decode_crops([self._concatenate(block.lines)], options), transcripts
        return join_transcripts(transcripts), transcripts

    def _concatenate(self, lines: Sequence[CropState]) -> list[Prediction]:
        """Return one prediction per stage for `lines` set end to end. A line that exited early repeats its last."""
        concatenated = []
        for stage in range(max(len(line.predictions) for line in lines)):
            predictions = [line.predictions[min(stage, len(line.predictions) - 1)] for line in lines]
            parts = [part for prediction in predictions for part in (self._separator_probs, prediction.probs)]
            layout_probs = np.mean([prediction.layout_probs for prediction in predictions], axis=0, dtype=np.float32)
            concatenated += self._decoder.build_predictions(np.concatenate(parts[1:])[None], layout_probs[None])
        return concatenated


def join_transcripts(transcripts: Sequence[Transcript]) -> Transcript:
    """Join the non-empty `transcripts` with spaces. The confidence is the probability that all are correct."""
    parts = [transcript for transcript in transcripts if transcript.text]
    if not parts:
        return transcripts[0] if transcripts else Transcript(text="", confidence=0, status="no_text")
    texts = [part.text for part in parts]
    confidences = [part.confidence for part in parts]
    alternatives = [
        Alternative(
            " ".join([*texts[:index], alternative.text, *texts[index + 1 :]]),
            _multiply([*confidences[:index], alternative.confidence, *confidences[index + 1 :]]),
        )
        for index, part in enumerate(parts)
        for alternative in part.alternatives
    ]
    alternatives.sort(key=lambda alternative: -alternative.confidence)
    has_raw_text = any(part.raw_text is not None for part in parts)
    return Transcript(
        text=" ".join(texts),
        confidence=_multiply(confidences),
        status="ok",
        character_confidences=tuple(value for part in parts for value in (1.0, *part.character_confidences))[1:],
        raw_text=" ".join(part.raw_text or part.text for part in parts) if has_raw_text else None,
        alternatives=tuple(alternatives[: max(len(part.alternatives) for part in parts)]),
    )


def _is_legible(transcript: Transcript) -> bool:
    is_word = len(transcript.text) >= _MIN_WORD_LENGTH
    min_confidence = _MIN_WORD_CONFIDENCE if is_word else _MIN_SHORT_TEXT_CONFIDENCE
    return any(map(str.isalnum, transcript.text)) and transcript.confidence >= min_confidence


def _multiply(confidences: Sequence[float]) -> float:
    return round(prod(confidences), 4)
