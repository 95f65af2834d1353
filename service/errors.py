"""The errors of the service, in addition to those of `tpgsr.model.errors`. `status` is the HTTP status code."""

from tpgsr.model.errors import ImageError, LimitError, MalformedInputError, OptionError, TpgsrError


class UnauthorizedError(TpgsrError):
    """The API key is missing or invalid."""

    status = 401


class NotFoundError(TpgsrError):
    """The route or the job does not exist."""

    status = 404


class BusyError(TpgsrError):
    """The queue, the upload buffer or the job store is full."""

    status = 429


class InferenceError(TpgsrError):
    """A crop crashed the model process, or the worker failed."""

    status = 500


class UnavailableError(TpgsrError):
    """No worker or broker is available. The client also raises it if it cannot connect."""

    status = 503


class DeadlineError(TpgsrError):
    """The request timed out."""

    status = 504


class BatchLostError(Exception):
    """The worker that owned a batch exited or its heartbeat expired. The batch is safe to retry."""


_ERROR_CLASS_BY_STATUS = {
    error_class.status: error_class
    for error_class in (
        *(MalformedInputError, LimitError, ImageError, OptionError),
        *(UnauthorizedError, NotFoundError, BusyError, InferenceError, UnavailableError, DeadlineError),
    )
}


def create_error(status: int, detail: str) -> TpgsrError:
    """Return the exception for an HTTP `status`, with `detail` as its message."""
    return _ERROR_CLASS_BY_STATUS.get(status, TpgsrError)(detail)
