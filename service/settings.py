"""The settings of the gateway and the worker."""

import re
from typing import Annotated, Any, Literal

from pydantic import DirectoryPath, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tpgsr.model.errors import OptionError
from tpgsr.model.schema import format_validation_error

_MIB = 1 << 20


class Settings(BaseSettings):
    """Each field is read from the environment variable `TPGSR_<NAME>`. `docs/configuration.md` describes them."""

    model_config = SettingsConfigDict(env_prefix="TPGSR_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    broker: str | None = Field(None, pattern=r"^rediss?://", repr=False)
    api_keys: Annotated[tuple[SecretStr, ...], NoDecode] = ()
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    keep_alive_seconds: PositiveInt = 75
    header_timeout_seconds: PositiveFloat = 10
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    models: DirectoryPath | None = None
    device: str = "auto"
    precision: Literal["auto", "float32"] = "auto"
    threads: PositiveInt | None = None
    processes: PositiveInt | None = None
    metrics_port: int | None = Field(None, ge=1, le=65535)

    timeout_seconds: PositiveFloat = 30
    max_batch_crops: PositiveInt = 64
    max_queue_crops: PositiveInt = 1024

    max_body_bytes: PositiveInt = 64 * _MIB
    max_buffered_bytes: PositiveInt = 256 * _MIB
    max_crops: PositiveInt = 512
    max_request_pixels: PositiveInt = 128_000_000
    max_request_output_pixels: PositiveInt = 64_000_000

    max_job_crops: PositiveInt = 20_000
    max_job_store_bytes: PositiveInt = 1024 * _MIB
    job_ttl_seconds: PositiveInt = 24 * 3600

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_api_keys(cls, keys: object) -> object:
        if not isinstance(keys, str):
            return keys
        parsed_keys = [key.strip() for key in keys.split(",") if key.strip()]
        if not parsed_keys:  # Never disable authentication because of a typo.
            raise ValueError("TPGSR_API_KEYS is set but contains no key")
        return parsed_keys

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, origins: object) -> object:
        if not isinstance(origins, str):
            return origins
        parsed_origins = [origin.rstrip("/").lower() for origin in origins.replace(",", " ").split()]
        for origin in parsed_origins:
            if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*]+", origin):
                raise ValueError(f"{origin!r} is neither * nor an origin such as https://example.com")
        return parsed_origins

    @field_validator("port", "metrics_port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets TPGSR_PORT=tcp://... in every pod of a namespace that has a Service named tpgsr."""
        if isinstance(port, str) and port.startswith("tcp://"):
            raise PydanticUseDefault
        return port


def load_settings(**overrides: Any) -> Settings:
    """Read the environment, then apply the `overrides` that are not None. Raises `OptionError` if one is invalid."""
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        raise OptionError(f"A setting is invalid. {format_validation_error(error)}") from error
