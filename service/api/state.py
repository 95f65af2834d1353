"""Typed access to the lifespan state. A `request` is a Starlette request or its ASGI scope."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from tpgsr.service.api.body_limits import BodyReader
from tpgsr.service.gateway import Gateway


class AppState(TypedDict):
    gateway: Gateway
    body_reader: BodyReader


def get_gateway(request: Mapping[str, Any]) -> Gateway:
    return cast(AppState, request["state"])["gateway"]


def get_body_reader(request: Mapping[str, Any]) -> BodyReader:
    return cast(AppState, request["state"])["body_reader"]
