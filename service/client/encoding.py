"""Converts the images of a call to requests and JSON bodies."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

import numpy as np

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.model.imaging.loading import ImageSource, load_pil_image, read_file
from tpgsr.model.imaging.png import encode_png
from tpgsr.model.imaging.regions import Region
from tpgsr.model.inference.tasks import TaskInput
from tpgsr.service.protocol import MAX_ID_LENGTH, ImageInput, InferenceRequest, dump_options, error_to_problem


def encode_inputs(inputs: Iterable[TaskInput], *, with_paths: bool = False) -> Iterator[ImageInput]:
    """Lazily read or encode `inputs`. One that fails has `error` set. With `with_paths`, a path becomes the `id`."""
    for index, task_input in enumerate(inputs):
        image = ImageInput(data=b"", index=index)
        if task_input.regions is not None:
            image["regions"] = _encode_regions(task_input.regions)
        if with_paths and isinstance(task_input.image, str | os.PathLike):
            image["id"] = os.fsencode(task_input.image).decode(errors="backslashreplace")[-MAX_ID_LENGTH:]
        try:
            image["data"] = _encode_image(task_input.image)
        except TpgsrError as error:
            image["error"] = error_to_problem(error)
        yield image


def build_body(request: InferenceRequest) -> dict[str, Any]:
    """Return the JSON body for `request`. The options are in it because a lexicon may not fit in a URL."""
    items = [
        {"image": image["data"], "id": image.get("id"), "regions": image.get("regions")} for image in request.images
    ]
    return {"images": items, "options": dump_options(request.options)}


def split_in_half(request: InferenceRequest) -> list[InferenceRequest]:
    middle = len(request.images) // 2
    return [request.with_images(request.images[:middle]), request.with_images(request.images[middle:])]


def _encode_image(image: ImageSource | TpgsrError) -> bytes:
    if isinstance(image, TpgsrError):
        raise image
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike) or hasattr(image, "read"):
        return read_file(cast(str | IO[bytes], image))
    return encode_png(load_pil_image(image))


def _encode_regions(regions: Sequence[Region]) -> list[Any]:
    try:
        return [np.asarray(region, np.float64).tolist() for region in regions]
    except (TypeError, ValueError) as error:
        raise OptionError("A region is [left, top, right, bottom] or four [x, y] corners, in pixels.") from error
