"""Reference OCR engines, which measure whether `enhance` helps other recognizers."""

import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from tpgsr.model.checkpoints.manifest import BUNDLED_MODEL_NAME
from tpgsr.model.checkpoints.serialization import Checkpoint
from tpgsr.model.errors import OptionError
from tpgsr.model.imaging.arrays import get_size
from tpgsr.model.networks.recognizers.base import RECOGNIZER_HEIGHT
from tpgsr.training.checkpoints.loading import load_named_checkpoint
from tpgsr.training.evaluation.metrics import ImageArray
from tpgsr.training.losses.ctc import decode_best_paths
from tpgsr.training.transforms.conversion import to_uint8

type OcrEngine = Callable[[Sequence[ImageArray]], list[str]]

BATCH_SIZE = 16
MAX_NEW_TOKENS = 40


def load_ocr_engines(name: str, checkpoint: Checkpoint) -> dict[str, OcrEngine]:
    """Return the engines of one `--judge` value, by metric name. `generators` are those of `checkpoint`.

    Raises:
        OptionError: `name` is unknown, or the engine is not installed.
    """
    if name == "tesseract":
        return {name: create_tesseract_engine()}
    if name == "rapidocr":
        return {name: create_rapidocr_engine()}
    if name.startswith("hf:"):
        return {name: create_hugging_face_engine(name.removeprefix("hf:"))}
    if name == "generators":
        stages = range(max(checkpoint.manifest.architecture.stages, 1))
        return {f"generator-{stage + 1}": CheckpointOcrEngine(checkpoint, stage) for stage in stages}
    if name == BUNDLED_MODEL_NAME or Path(name).is_dir():
        reference = load_named_checkpoint(name)
        return {reference.manifest.version: CheckpointOcrEngine(reference, reference.manifest.architecture.stages)}
    raise OptionError(f"--judge {name!r} is not tesseract, rapidocr, generators, hf:MODEL or a checkpoint directory.")


def create_tesseract_engine() -> OcrEngine:
    """Return Tesseract, reading each image as one line (`--psm 7`)."""
    if not shutil.which("tesseract"):
        raise OptionError("--judge tesseract needs the tesseract program. Debian's package is tesseract-ocr.")

    def recognize_images(images: Sequence[ImageArray]) -> list[str]:
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"{index}.bmp") for index in range(len(images))]
            for image, path in zip(images, paths, strict=True):
                Image.fromarray(to_uint8(image)).save(path)
            list_file = Path(directory, "images.txt")
            list_file.write_text("".join(f"{path}\n" for path in paths))
            command = ["tesseract", str(list_file), "stdout", "--psm", "7"]
            environment = os.environ | {"OMP_THREAD_LIMIT": "1"}  # Threads slow it down on small images.
            output = subprocess.run(command, capture_output=True, check=True, env=environment).stdout.decode()
        return [page.strip() for page in output.split("\f")[: len(images)]]

    return recognize_images


def load_rapidocr() -> Any:
    """Return a `RapidOCR` instance. Raises `OptionError` if the package is not installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import.
    try:
        from rapidocr import RapidOCR
    except ImportError as error:
        raise OptionError("--judge rapidocr is not installed. Install tpgsr with its `judges` extra.") from error
    return RapidOCR(params={"Global.log_level": "error"})


def create_rapidocr_engine() -> OcrEngine:
    """Return RapidOCR's recognizer, run on one crop at a time without detection or rotation."""
    rapidocr = load_rapidocr()

    def recognize_image(image: ImageArray) -> str:
        texts = rapidocr(np.ascontiguousarray(to_uint8(image)[..., ::-1]), use_det=False, use_cls=False).txts
        return str(texts[0]) if texts else ""

    return lambda images: [recognize_image(image) for image in images]


def create_hugging_face_engine(model_name: str) -> OcrEngine:
    """Return an image-to-text model that needs no prompt, such as TrOCR, with greedy decoding."""
    try:
        from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoTokenizer
    except ModuleNotFoundError as error:
        raise OptionError("--judge hf:MODEL needs transformers. Install tpgsr with its `judges` extra.") from error
    try:
        processor, tokenizer = AutoImageProcessor.from_pretrained(model_name), AutoTokenizer.from_pretrained(model_name)
        model = AutoModelForImageTextToText.from_pretrained(model_name)
    except (ImportError, OSError, ValueError) as error:
        raise OptionError(f"Cannot load --judge hf:{model_name}: {error}") from error

    def recognize_images(images: Sequence[ImageArray]) -> list[str]:
        texts = []
        for batch in batched(images, BATCH_SIZE, strict=False):
            inputs = processor(images=[Image.fromarray(to_uint8(image)) for image in batch], return_tensors="pt")
            tokens = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, num_beams=1)
            texts += tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return texts

    return recognize_images


class CheckpointOcrEngine:
    """The recognizer of `stage` in `checkpoint`, used as the papers use their CRNN: float32 and greedy decoding."""

    def __init__(self, checkpoint: Checkpoint, stage: int) -> None:
        if not checkpoint.network.recognizers:
            raise OptionError(f"--judge needs a recognizer, but {checkpoint.manifest.version} has none.")
        self._recognizer = checkpoint.network.get_recognizer(stage)
        self._alphabet = checkpoint.network.alphabet
        self._preprocessing = checkpoint.manifest.preprocessing

    @torch.inference_mode()
    def __call__(self, images: Sequence[ImageArray]) -> list[str]:
        inputs = [self._preprocess_image(image) for image in images]
        indices_by_shape = defaultdict(list)
        for index, tensor in enumerate(inputs):
            indices_by_shape[tensor.shape].append(index)
        texts = [""] * len(images)
        for group in indices_by_shape.values():
            for indices in batched(group, BATCH_SIZE, strict=False):
                output = self._recognizer(torch.cat([inputs[index] for index in indices]))
                for index, label, length in zip(indices, *decode_best_paths(output.char_log_probs), strict=True):
                    texts[index] = self._alphabet.decode(label[:length].tolist())
        return texts

    def _preprocess_image(self, image: ImageArray) -> Tensor:
        tensor = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None] / 255
        width, height = self._preprocessing.select_input_size(*get_size(image))
        width = width * RECOGNIZER_HEIGHT // height
        if get_size(image) in ((width, RECOGNIZER_HEIGHT), (width // 2, RECOGNIZER_HEIGHT // 2)):  # It accepts both.
            return tensor
        return functional.interpolate(tensor, (RECOGNIZER_HEIGHT, width), mode="bicubic", antialias=True)
