"""On a test worker's PYTHONPATH: decoding an image whose pixels spell `fault:NAME` logs that fault, and triggers it."""

import os
import signal
import time

from PIL import ImageFile

_load_image = ImageFile.ImageFile.load


def load_image_with_faults(image):
    is_first_load = bool(image.tile)
    pixel_access = _load_image(image)
    if is_first_load and image.mode == "L" and (pixels := image.tobytes()).startswith(b"fault:"):
        fault = pixels.decode().removeprefix("fault:").strip()
        with open(os.environ["FAULT_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"{fault}\n")
        match fault.split(":"):
            case ["sigkill"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case ["out_of_memory"]:
                raise MemoryError
            case ["sleep", delay_seconds]:
                time.sleep(float(delay_seconds))
    return pixel_access


ImageFile.ImageFile.load = load_image_with_faults
