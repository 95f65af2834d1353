"""The networks, CTC decoding, image loading, checkpoints, and the `Pipeline` that combines them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpgsr.model.pipeline import Pipeline

__all__ = ["Pipeline"]


def __getattr__(name: str) -> object:
    # Imported lazily, because the gateway and the client use this package without the inference dependencies.
    if name == "Pipeline":
        from tpgsr.model.pipeline import Pipeline

        return Pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
