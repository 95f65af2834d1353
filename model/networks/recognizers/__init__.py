"""The recognizers that a manifest or a recipe can name."""

from collections.abc import Callable

from tpgsr.model.config import RecognizerConfig
from tpgsr.model.networks.recognizers.base import Recognizer
from tpgsr.model.networks.recognizers.compact import CompactCRNN
from tpgsr.model.networks.recognizers.crnn import CRNN

RECOGNIZERS: dict[str, Callable[[RecognizerConfig, int], Recognizer]] = {"compact": CompactCRNN, "crnn": CRNN}
