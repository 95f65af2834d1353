"""API key authentication."""

import hashlib
import hmac
from collections.abc import Iterable

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tpgsr.service.api.middleware import get_route_path
from tpgsr.service.api.responses import build_problem_response
from tpgsr.service.errors import UnauthorizedError

_PROTECTED_PREFIX = "/v1/"


class ApiKeyMiddleware:
    """Requires one of `api_keys` on every `/v1/` path, before the body is read. It sets `request.user`."""

    def __init__(self, app: ASGIApp, api_keys: Iterable[SecretStr]) -> None:
        self._app = app
        # Digests have a fixed length, so comparing them does not leak the length of a key.
        self._key_digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and get_route_path(scope).startswith(_PROTECTED_PREFIX):
            scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
            digest = hashlib.sha256(key.strip().encode("latin-1")).digest()
            match_count = sum(hmac.compare_digest(digest, key_digest) for key_digest in self._key_digests)
            if scheme.lower() != "bearer" or not match_count:
                detail = "Send a valid API key as `Authorization: Bearer KEY`."
                return await build_problem_response(UnauthorizedError.status, detail)(scope, receive, send)
            scope["user"] = digest.hex()
        return await self._app(scope, receive, send)


def get_owner(request: Request) -> str:
    """Return the caller's identity: the digest of their API key, or "" if authentication is disabled."""
    owner: str = request.get("user", "")
    return owner
