"""The calling conventions that `Pipeline` and the HTTP clients share. It needs no inference dependency."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack, cast, overload

import numpy as np
from PIL import Image

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.model.imaging.loading import ImageSource
from tpgsr.model.imaging.regions import Region
from tpgsr.model.inference.tasks import TaskInput
from tpgsr.model.options import EnhanceKwargs, EnhanceOptions, Options, RecognizeKwargs, RecognizeOptions, parse_options
from tpgsr.model.results import Result

type ImageInputs = list[Any] | tuple[Any, ...] | Iterator[ImageSource]
type ErrorMode = Literal["raise", "return"]
type Outcome = Result | TpgsrError


class Call:
    """The arguments of one call of `recognize` or `enhance`, as `TextReader.recognize` describes them.

    Raises:
        OptionError: `regions` does not fit `images`, or `errors` is invalid.
    """

    def __init__(
        self, images: ImageSource | ImageInputs, regions: Sequence[Region] | None, errors: ErrorMode, options: Options
    ) -> None:
        if errors not in ("raise", "return"):
            raise OptionError(f"errors is {errors!r}, but must be 'raise' or 'return'.")
        self._errors = errors
        self._has_many_images = _is_collection(images)
        self._returns_list = self._has_many_images or (
            (regions is not None or options.detect) and not options.is_composite
        )
        self._names: list[str | None] = []
        self._images: Iterable[Any] = cast(Iterable[Any], images) if self._has_many_images else [images]
        self._regions = regions
        if self._has_many_images and regions is not None:
            if not options.fuse:
                raise OptionError("regions belong to one image. Pass that image alone, not in a list.")
            self._images = list(self._images)
            if len(regions) != len(self._images):
                raise OptionError(
                    f"regions has {len(regions)} entries, but fuse needs one for each of {len(self._images)} frames."
                )

    def iter_inputs(self) -> Iterator[TaskInput]:
        """Yield the images with their regions. An iterator is read lazily, so call it once."""
        for index, image in enumerate(self._images):
            self._names.append(_get_name(image))
            regions = [self._regions[index]] if self._regions is not None and self._has_many_images else self._regions
            yield TaskInput(image, regions)

    def collect(self, outcomes: Iterable[Outcome]) -> Outcome | list[Outcome]:
        """Return the call's return value for the `outcomes` of `iter_inputs`, or raise the first error among them."""
        collected: list[Outcome] = []
        for outcome in outcomes:
            if isinstance(outcome, TpgsrError):
                outcome = self._describe_error(outcome)
                if self._errors == "raise":
                    raise outcome
            collected.append(outcome)
        return collected if self._returns_list else collected[0]

    def _describe_error(self, error: TpgsrError) -> TpgsrError:
        if not self._has_many_images or error.image_index is None:
            return error
        name = self._names[error.image_index]
        return error.locate(error.image_index, f"images[{error.image_index}]{f' ({name})' if name else ''}: ")


class TextReader(ABC):
    """Implements `recognize` and `enhance` on top of `_predict`.

    The overloads cannot see `detect`, `composite` or `fuse` among the options. With `detect`, pass a list to get a
    precise static type.
    """

    @abstractmethod
    def _predict(self, inputs: Iterable[TaskInput], options: Options) -> Iterable[Outcome]:
        """Return the results and errors of `inputs` in order, with `image_index` set."""

    # A file object is also an iterator, so the overloads for one image come first.
    @overload
    def recognize(  # type: ignore[overload-overlap]
        self, images: ImageSource, *, regions: None = None, **options: Unpack[RecognizeKwargs]
    ) -> Result: ...
    @overload
    def recognize(
        self, images: ImageSource, *, regions: Sequence[Region], **options: Unpack[RecognizeKwargs]
    ) -> list[Result]: ...
    @overload
    def recognize(
        self, images: ImageInputs, *, regions: Sequence[Region] | None = None, **options: Unpack[RecognizeKwargs]
    ) -> list[Result]: ...
    @overload
    def recognize(
        self,
        images: ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode,
        **options: Unpack[RecognizeKwargs],
    ) -> list[Outcome]: ...
    def recognize(
        self,
        images: ImageSource | ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode = "raise",
        **options: Unpack[RecognizeKwargs],
    ) -> Outcome | Sequence[Outcome]:
        """Recognize the text in `images`.

        Args:
            images: An image, or a list or iterator of images. An image is a path, the bytes of a file, a binary file
                object, a PIL image or an array.
            regions: Boxes or quadrilaterals to crop from a single image. With `fuse` and a list, one per frame.
            errors: With `"return"`, the error of an image or region takes the position of its result.
            **options: The fields of `RecognizeOptions`.

        Returns:
            One result for a single image, unless `regions` or `detect` gives a list. A list for several images.

        Raises:
            TpgsrError: An image, region or option is invalid or exceeds a limit. `image_index` identifies the image.
        """
        return self._call(images, regions, errors, parse_options(RecognizeOptions, options))

    @overload
    def enhance(  # type: ignore[overload-overlap]
        self, images: ImageSource, *, regions: None = None, **options: Unpack[EnhanceKwargs]
    ) -> Result: ...
    @overload
    def enhance(
        self, images: ImageSource, *, regions: Sequence[Region], **options: Unpack[EnhanceKwargs]
    ) -> list[Result]: ...
    @overload
    def enhance(
        self, images: ImageInputs, *, regions: Sequence[Region] | None = None, **options: Unpack[EnhanceKwargs]
    ) -> list[Result]: ...
    @overload
    def enhance(
        self,
        images: ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode,
        **options: Unpack[EnhanceKwargs],
    ) -> list[Outcome]: ...
    def enhance(
        self,
        images: ImageSource | ImageInputs,
        *,
        regions: Sequence[Region] | None = None,
        errors: ErrorMode = "raise",
        **options: Unpack[EnhanceKwargs],
    ) -> Outcome | Sequence[Outcome]:
        """Like `recognize`, but every result also has the enhanced `image`. The options are `EnhanceOptions`.

        With `composite`, every image gives one result.
        """
        return self._call(images, regions, errors, parse_options(EnhanceOptions, options))

    def _call(
        self, images: ImageSource | ImageInputs, regions: Sequence[Region] | None, errors: ErrorMode, options: Options
    ) -> Outcome | list[Outcome]:
        call = Call(images, regions, errors, options)
        return call.collect(self._predict(call.iter_inputs(), options))


def _is_collection(images: object) -> bool:
    is_one_image = isinstance(images, str | bytes | bytearray | memoryview | np.ndarray | Image.Image | Mapping)
    # Tensors are iterable too, and would be taken for lists of rows.
    is_one_image = is_one_image or hasattr(images, "read") or hasattr(images, "shape")
    return isinstance(images, Iterable) and not is_one_image


def _get_name(image: object) -> str | None:
    name = image if isinstance(image, str | os.PathLike) else getattr(image, "name", getattr(image, "filename", None))
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else None
