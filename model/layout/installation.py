"""Locates the weights of the text detector without importing their package."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tpgsr.model.errors import OptionError

_MODEL_PATH_IN_PACKAGE = "models/PP-OCRv6_det_small.onnx"


@cache
def find_detector_model() -> Path:
    """Return the path of the detector's ONNX file.

    Raises:
        OptionError: The extra `detect` is not installed.
    """
    package = find_spec("rapidocr")
    if package and package.origin and (path := Path(package.origin).parent / _MODEL_PATH_IN_PACKAGE).is_file():
        return path
    raise OptionError("detect requires the text detector. To install it, run pip install '.[detect]' in tpgsr's clone.")
