"""The errors that user input can cause. Each class has an HTTP status."""

import copy
from typing import Self


class TpgsrError(Exception):
    """The base class. The message is safe to show to the caller, and `status` is the HTTP status code."""

    status = 500
    image_index: int | None = None
    """The position, in the request, of the image that caused the error."""

    def locate(self, image_index: int, prefix: str = "") -> Self:
        """Return a copy of this error that has `image_index`, and `prefix` before its message."""
        error = copy.copy(self)
        error.args, error.image_index, error.__cause__ = (f"{prefix}{self}",), image_index, self.__cause__
        return error


class MalformedInputError(TpgsrError):
    """A request or a data file does not have the expected structure."""

    status = 400


class LimitError(TpgsrError):
    """An input or output exceeds a documented limit."""

    status = 413


class ImageError(TpgsrError):
    """The input is not a complete image in a supported format."""

    status = 415


class OptionError(TpgsrError):
    """An option is invalid, or the loaded model does not support it."""

    status = 422


class CheckpointError(TpgsrError):
    """A checkpoint is missing, corrupt or incompatible."""
