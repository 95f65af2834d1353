"""The schemas that only the HTTP API uses: request bodies, query models and response envelopes.

Class names are OpenAPI schema names, which generated clients depend on.
"""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, with_config

from tpgsr.model.options import Allowlist, Lexicon
from tpgsr.model.pattern import MAX_PATTERN_LENGTH
from tpgsr.model.schema import FrozenModel
from tpgsr.service.protocol import ImageId, InferenceResponse, WorkerInfo

FinitePoint = tuple[FiniteFloat, FiniteFloat]
FiniteRegion = (
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    | tuple[FinitePoint, FinitePoint, FinitePoint, FinitePoint]
)


class ImageItem(FrozenModel):
    image: str
    """Base64, or a `data:` URL."""
    id: ImageId | None = None
    """Echoed in each of this image's results."""
    regions: Annotated[list[FiniteRegion], Field(fail_fast=True)] | None = None
    """Each is `[left, top, right, bottom]`, or four `[x, y]` corners clockwise from the text's top left."""
    allowlist: Allowlist | None = None
    lexicon: Lexicon | None = None
    pattern: str | None = Field(None, max_length=MAX_PATTERN_LENGTH)
    language_prior: bool | None = None
    min_confidence: float | None = Field(None, ge=0, le=1)
    rotate: bool | None = None


class ImagesBody(FrozenModel):
    images: Annotated[list[ImageItem | str], Field(min_length=1, fail_fast=True)]
    options: dict[str, Any] = Field(default_factory=dict)
    """The same options as the query parameters, for those that are too long for a URL."""


class Page(FrozenModel):
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=0, le=1000)
    """A page of large images may be shorter."""


class Preview(TypedDict):
    image: bytes
    """A JPEG, which may be smaller than the original."""
    width: int
    height: int


class Results(InferenceResponse):
    """The results of a request, and the model version that produced them."""


@with_config(ConfigDict(use_attribute_docstrings=True))
class Models(TypedDict):
    models: list[str]
    """The versions being served. There are two during a reload."""
    workers: list[WorkerInfo]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
