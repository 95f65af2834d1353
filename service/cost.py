"""Estimates the cost of an image from its header alone, for admission control and batching."""

import contextlib
from dataclasses import dataclass
from statistics import fmean

from tpgsr.model.errors import LimitError, OptionError
from tpgsr.model.imaging.loading import open_image
from tpgsr.model.imaging.regions import check_composite_size, check_crop_size, get_region_size
from tpgsr.model.options import EnhanceOptions
from tpgsr.service.protocol import DetectionLimits, ImageInput, RequestOptions
from tpgsr.service.settings import Settings

_PIXELS_PER_CROP = 150_000  # Decoding this many pixels takes about as long as recognizing one word.
_OUTPUT_PIXEL_COST = 3  # The cost of enhancing and encoding a pixel, relative to decoding one.
_ASPECT_RATIO_PER_CROP = 4
_MAX_COSTED_ASPECT_RATIO = 64  # The networks resize a wider crop to their largest input width.
_LEXICON_CHARACTERS_PER_CROP = 20_000  # Scoring this much of a lexicon takes about as long as recognizing one word.
_STEP_HEIGHT = 32  # The height of the images that `explain` returns.
_EXPECTED_STEP_COUNT = 4

_DETECTOR_FIXED_CROPS = 30
_DETECTOR_PIXELS_PER_CROP = 12_000
_DETECTOR_MAX_PIXELS = 2_100_000  # The detector downscales a larger image.
_CROPS_PER_DETECTED_LINE = 2
_DETECTED_AREA_FRACTION = 0.5  # Of a dense page. Only for reserving job storage; the worker enforces the limits.


@dataclass(frozen=True, slots=True)
class RequestCost:
    """The cost of one image, or the sum over a request."""

    crop_equivalents: float = 0
    """The processing time, in units of a crop that shows one word."""
    input_pixels: int = 0
    output_pixels: int = 0
    detected_output_pixels: int = 0
    """An estimate of the output pixels of the regions that `detect` will find."""

    def __add__(self, other: RequestCost) -> RequestCost:
        return RequestCost(
            self.crop_equivalents + other.crop_equivalents,
            self.input_pixels + other.input_pixels,
            self.output_pixels + other.output_pixels,
            self.detected_output_pixels + other.detected_output_pixels,
        )

    def check_limits(self, settings: Settings) -> None:
        """Raise `LimitError` if a pixel count exceeds its limit in `settings`."""
        if self.input_pixels > settings.max_request_pixels:
            raise LimitError(
                f"The request has {self.input_pixels:,} input pixels; TPGSR_MAX_REQUEST_PIXELS is "
                f"{settings.max_request_pixels:,}. Split the request or use POST /v1/jobs."
            )
        if self.output_pixels > settings.max_request_output_pixels:
            raise LimitError(
                f"The request has {self.output_pixels:,} output pixels; TPGSR_MAX_REQUEST_OUTPUT_PIXELS is "
                f"{settings.max_request_output_pixels:,}. Send regions, lower scale, or split the request."
            )


@dataclass
class DetectionHistory:
    """An exponential moving average of the lines found per image, so that admission control follows the traffic."""

    mean_line_count: float = 16
    smoothing: float = 0.25

    def record(self, line_count: float) -> None:
        self.mean_line_count += self.smoothing * (line_count - self.mean_line_count)


def get_detection_limits(settings: Settings) -> DetectionLimits:
    return DetectionLimits(settings.max_crops, settings.max_request_output_pixels)


def estimate_cost(image: ImageInput, options: RequestOptions, expected_line_count: float) -> RequestCost:
    """Return the cost of processing `image` with `options`, if `detect` finds `expected_line_count` lines.

    Raises:
        ImageError: The header is invalid.
        LimitError: The image or its output exceeds a fixed size limit.
    """
    with open_image(image["data"]) as header:
        size = header.size
    image_pixels, scale = size[0] * size[1], options.output_scale or 0
    crop_sizes = [] if options.detect else _get_crop_sizes(image, size, scale)
    crop_pixels = sum(width * height for width, height in crop_sizes)
    aspect_ratios = [min(max(crop_size) / min(crop_size), _MAX_COSTED_ASPECT_RATIO) for crop_size in crop_sizes]

    input_pixels = image_pixels + (crop_pixels if "regions" in image else 0)
    if options.is_composite:
        check_composite_size(size, scale)
    output_pixels = scale**2 * (image_pixels if options.is_composite else crop_pixels)
    if isinstance(options, EnhanceOptions) and options.explain:
        output_pixels += int(_EXPECTED_STEP_COUNT * _STEP_HEIGHT**2 * sum(aspect_ratios))

    recognition_cost = sum(max(1, aspect_ratio / _ASPECT_RATIO_PER_CROP) for aspect_ratio in aspect_ratios)
    if options.detect:
        recognition_cost = _CROPS_PER_DETECTED_LINE * expected_line_count
    if lexicon := image.get("options", {}).get("lexicon", options.lexicon):
        # The first entries stand for the rest, so that the estimate takes constant time for each image.
        character_count = len(lexicon) * fmean(map(len, lexicon[:16]))
        recognition_cost *= 1 + character_count / _LEXICON_CHARACTERS_PER_CROP
    pixel_cost = (input_pixels + _OUTPUT_PIXEL_COST * output_pixels) / _PIXELS_PER_CROP
    if not options.detect:
        return RequestCost(max(recognition_cost, pixel_cost, 1), input_pixels, output_pixels)
    detector_cost = _DETECTOR_FIXED_CROPS + min(image_pixels, _DETECTOR_MAX_PIXELS) / _DETECTOR_PIXELS_PER_CROP
    detected_output_pixels = 0 if options.is_composite else int(scale**2 * _DETECTED_AREA_FRACTION * image_pixels)
    return RequestCost(
        detector_cost + recognition_cost + pixel_cost, input_pixels, output_pixels, detected_output_pixels
    )


def _get_crop_sizes(image: ImageInput, size: tuple[int, int], scale: int) -> list[tuple[int, int]]:
    if "regions" not in image:
        check_crop_size(size, scale)
        return [size]
    # The worker reports invalid regions. The EXIF orientation is unknown here, so both orientations are allowed.
    crop_sizes = []
    for region in image["regions"]:
        with contextlib.suppress(OptionError):
            crop_sizes.append(get_region_size(region, (max(size), max(size))))
    return crop_sizes
