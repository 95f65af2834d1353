"""HTTP requests with retries, written once for both clients as generators that do no I/O themselves."""

import random
from collections.abc import Generator, Mapping
from typing import Any

import httpx
from pydantic import ValidationError

from tpgsr.model.errors import OptionError, TpgsrError
from tpgsr.service.errors import UnavailableError, create_error
from tpgsr.service.protocol import Problem, decode_json, encode_json, problem_to_error

DEFAULT_URL = "http://127.0.0.1:8000"

type HttpOutcome = httpx.Response | httpx.RequestError
type Exchange[Value] = Generator[httpx.Request | float, Any, Value]
"""Yields a request and receives its `HttpOutcome`, or yields a number of seconds to sleep."""

_REJECTION_STATUSES = (429, 503)
_BAD_GATEWAY_STATUS = 502
_INITIAL_RETRY_SECONDS = 0.2
_MAX_RETRY_SECONDS = 30


def build_http_arguments(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    """Return the arguments of an httpx client. Raises `OptionError` for an invalid `url` or `api_key`."""
    try:
        base_url = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise OptionError(f"url is invalid: {error}") from error
    api_key = (api_key or "").strip()
    if not (api_key.isascii() and api_key.isprintable()):  # httpx would put the key in its error message.
        raise OptionError("api_key contains a control character or a character that is not ASCII.")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return {"base_url": base_url, "headers": headers, "timeout": timeout}


class Connection:
    """Builds requests with `http`, and retries each up to `max_retries` times."""

    def __init__(self, http: httpx.Client | httpx.AsyncClient, max_retries: int) -> None:
        self._http = http
        self._max_retries = max_retries

    def request[Message](
        self,
        method: str,
        path: str,
        response_type: type[Message],
        query: Mapping[str, str | int] | None = None,
        body: object = None,
        is_idempotent: bool = True,
    ) -> Exchange[Message]:
        """Send `body` as JSON, and return the response as a `response_type`.

        A request that is not idempotent is retried only if the service cannot have accepted it.

        Raises:
            TpgsrError: The subclass for the response's status, or `UnavailableError` if there is no response.
        """
        content = None if body is None else encode_json(body)
        headers = {} if body is None else {"Content-Type": "application/json"}
        request = self._http.build_request(method, path, params=query, content=content, headers=headers)
        outcome: HttpOutcome = yield request
        for attempt in range(self._max_retries):
            if not _is_retryable(outcome, is_idempotent):
                break
            yield _get_retry_delay(outcome, attempt)
            outcome = yield request
        return _decode_response(outcome, response_type)


def _is_retryable(outcome: HttpOutcome, is_idempotent: bool) -> bool:
    if isinstance(outcome, httpx.Response):
        return outcome.status_code in _REJECTION_STATUSES or (
            is_idempotent and outcome.status_code == _BAD_GATEWAY_STATUS
        )
    return isinstance(outcome, httpx.NetworkError | httpx.RemoteProtocolError if is_idempotent else httpx.ConnectError)


def _get_retry_delay(outcome: HttpOutcome, attempt: int) -> float:
    """Follow `Retry-After`, or else back off exponentially. Jitter keeps rejected clients from retrying together."""
    retry_after = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    delay = int(retry_after) if retry_after.isdecimal() else _INITIAL_RETRY_SECONDS * 2.0 ** min(attempt, 10)
    return min(delay, _MAX_RETRY_SECONDS) * random.uniform(1, 1.5)


def _decode_response[Message](outcome: HttpOutcome, response_type: type[Message]) -> Message:
    if isinstance(outcome, httpx.RequestError):
        raise UnavailableError(f"Cannot reach the service: {str(outcome) or type(outcome).__name__}") from outcome
    status = outcome.status_code
    try:
        if outcome.is_success:
            return decode_json(response_type, outcome.content or b"null")
        error = problem_to_error(decode_json(Problem, outcome.content))
    except ValidationError:
        if status in (_BAD_GATEWAY_STATUS, 413, 429, 503, 504):  # From a reverse proxy.
            error_status = UnavailableError.status if status == _BAD_GATEWAY_STATUS else status
            error = create_error(error_status, f"The server returned {status} {outcome.reason_phrase}.")
        else:
            error = TpgsrError(f"The response, with status {status}, is not from a tpgsr service. Check the URL.")
    raise error
