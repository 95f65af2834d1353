"""The pydantic base class of configs and options, and the formatter of their validation errors."""

from pydantic import BaseModel, ConfigDict, ValidationError

_MAX_REPORTED_ERRORS = 4
_MAX_LOCATION_LENGTH = 100


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown fields. A field's alias is its key in stored files."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, validate_by_name=True, serialize_by_alias=True
    )


def format_validation_error(error: ValidationError) -> str:
    """Return one sentence that names the invalid fields of `error`. It omits their values, which may be images."""
    details = error.errors(include_input=False, include_url=False)[:_MAX_REPORTED_ERRORS]
    messages = (
        f"{'.'.join(map(str, detail['loc']))[:_MAX_LOCATION_LENGTH] or 'value'}: {detail['msg']}" for detail in details
    )
    return "; ".join(messages) + "."
