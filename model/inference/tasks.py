"""Converts the images, regions and options of a request into tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from tpgsr.model.errors import LimitError, OptionError, TpgsrError
from tpgsr.model.imaging.arrays import RGBArray, get_size
from tpgsr.model.imaging.loading import ImageSource, load_pil_image
from tpgsr.model.imaging.regions import (
    MAX_DETECTED_LINES,
    Quadrilateral,
    Region,
    check_composite_size,
    check_crop_size,
    crop_region,
    get_region_corners,
    get_region_size,
)
from tpgsr.model.options import Options, check_region_options, parse_options
from tpgsr.model.results import Result


@dataclass(frozen=True)
class TaskInput:
    """One image of a request."""

    image: ImageSource | TpgsrError
    """The image, or the error with which the caller has already rejected it."""
    regions: Sequence[Region] | None = None
    """The regions to crop. None uses the whole image."""
    option_overrides: Mapping[str, object] = field(default_factory=dict)
    """Options that replace the request's for this image."""


@dataclass(frozen=True)
class Task:
    """The input for one result: one crop, the frames of a burst (`fuse`), or the regions of a `composite`."""

    crops: Sequence[RGBArray]
    options: Options
    image_index: int = 0
    regions: Sequence[Quadrilateral | None] = ()
    """The corners of each crop in its image, or None for a whole image. It may be empty if all are None."""
    background: Image.Image | None = None
    """With `composite`, the image that the crops are blended into."""

    def get_region(self, crop_index: int) -> Quadrilateral | None:
        """Return the corners of `crops[crop_index]` in its image, or None if it is a whole image."""
        return self.regions[crop_index] if self.regions else None

    def accepts(self, result: Result) -> bool:
        """Return whether to report `result`. A detected region that contains no text is left out."""
        return not self.options.detect or self.options.is_composite or result.status != "no_text"


@dataclass(frozen=True)
class TaskBuilder:
    """Builds tasks with the model-dependent steps that it is given."""

    validate_options: Callable[[Options], None]
    """Raises `TpgsrError` for options that the model does not support."""
    detect_regions: Callable[[Image.Image], Sequence[Quadrilateral]]

    def build(self, inputs: Iterable[TaskInput], options: Options) -> Iterator[tuple[int, Task | TpgsrError]]:
        """Load and crop `inputs` lazily, so that only one full image is in memory at a time.

        Yields:
            For every result, the index of its input and either its task or its error. An image that fails to load
            yields the same error for all its regions. With `fuse`, all inputs yield one item, and with `composite`,
            each input does.
        """
        indexed_tasks = (
            (image_index, task.locate(image_index) if isinstance(task, TpgsrError) else task)
            for image_index, task_input in enumerate(inputs)
            for task in self._build_image_tasks(image_index, task_input, options)
        )
        return _fuse_tasks(indexed_tasks, options) if options.fuse else indexed_tasks

    def _build_image_tasks(
        self, image_index: int, task_input: TaskInput, options: Options
    ) -> Iterator[Task | TpgsrError]:
        regions = task_input.regions
        error_count = 1 if regions is None or options.is_composite else len(regions)
        try:
            if isinstance(task_input.image, TpgsrError):
                raise task_input.image
            if task_input.option_overrides:
                options = parse_options(type(options), {**dict(options), **task_input.option_overrides})
            check_region_options(options, has_regions=regions is not None)
            self.validate_options(options)
            image = load_pil_image(task_input.image)
            if options.is_composite:
                check_composite_size(image.size, options.output_scale or 1)
            if options.detect:
                regions = self._detect(image)
            if options.is_composite:
                yield _build_composite_task(image, regions or (), options, image_index)
                return
        except TpgsrError as error:
            yield from [error] * error_count
            return
        for region in [None] if regions is None else regions:
            try:
                yield _build_crop_task(image, region, options, image_index)
            except TpgsrError as error:
                yield error

    def _detect(self, image: Image.Image) -> Sequence[Quadrilateral]:
        regions = self.detect_regions(image)
        if len(regions) > MAX_DETECTED_LINES:
            raise LimitError(
                f"detect found {len(regions):,} lines; the limit is {MAX_DETECTED_LINES:,} per image. Split the image."
            )
        return regions


def check_task_size(task: Task) -> None:
    """Raise `LimitError` if a crop of `task`, or its enhanced image, exceeds a size limit."""
    for crop in task.crops:
        check_crop_size(get_size(crop), task.options.output_scale)


def _build_crop_task(image: Image.Image, region: Region | None, options: Options, image_index: int) -> Task:
    check_crop_size(image.size if region is None else get_region_size(region, image.size), options.output_scale)
    if region is None:
        return Task([np.asarray(image)], options, image_index, [None])
    return Task([crop_region(image, region)], options, image_index, [get_region_corners(region, image.size)])


def _build_composite_task(image: Image.Image, regions: Sequence[Region], options: Options, image_index: int) -> Task:
    sizes = [get_region_size(region, image.size) for region in regions]
    # All crops of a composite are in memory together, so regions that overlap must not multiply it.
    pixel_count, max_pixel_count = sum(width * height for width, height in sizes), 4 * image.width * image.height
    if pixel_count > max_pixel_count:
        raise OptionError(
            f"The regions of a composite have {pixel_count:,} pixels; the limit is {max_pixel_count:,}, four times "
            "the image. Remove regions that overlap."
        )
    tasks = [_build_crop_task(image, region, options, image_index) for region in regions]
    return Task([task.crops[0] for task in tasks], options, image_index, [task.regions[0] for task in tasks], image)


def _fuse_tasks(
    indexed_tasks: Iterable[tuple[int, Task | TpgsrError]], options: Options
) -> Iterator[tuple[int, Task | TpgsrError]]:
    frames: list[Task] = []
    for image_index, task in indexed_tasks:
        if isinstance(task, TpgsrError):  # The single result cannot report a skipped frame, so it fails.
            yield image_index, task.locate(image_index, f"Frame {len(frames) + 1}: ")
            return
        frames.append(task)
    if frames:
        yield 0, Task([frame.crops[0] for frame in frames], options, 0, [frame.regions[0] for frame in frames])
