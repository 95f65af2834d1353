"""Surface textures: procedural noise, and tiles of the installed photographs."""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

import cv2
import numpy as np
from PIL import Image

from tpgsr.training.transforms.conversion import FloatImage

logger = logging.getLogger(__name__)

PHOTO_DIRECTORY = Path("/usr/share/backgrounds")  # `make fonts` installs wallpapers here.
TEXTURE_SIZE = 192

_PROCEDURAL_TEXTURE_COUNT = 96
_MAX_PHOTO_COUNT = 64
_TILE_CANDIDATES_PER_PHOTO = 15
_MIN_TILE_GRADIENT = 2.2  # In levels per pixel. It rejects sky and other flat areas.


@cache
def load_textures(photo_directory: Path = PHOTO_DIRECTORY) -> list[FloatImage]:
    """Returns square textures with zero mean and unit variance. `photo_directory` need not exist."""
    rng = np.random.default_rng(0)
    textures = [_generate_texture(rng) for _ in range(_PROCEDURAL_TEXTURE_COUNT)]
    paths = sorted(
        path for path in photo_directory.rglob("*") if path.suffix in (".jpg", ".png") and not path.is_symlink()
    )
    for path in paths[:_MAX_PHOTO_COUNT]:
        try:
            textures += _extract_tiles(path)
        except OSError, Image.DecompressionBombError:
            logger.warning("Skipping %s, which is not a readable image.", path)
    return textures


def _standardize(texture: FloatImage) -> FloatImage:
    centered = texture - texture.mean((0, 1))
    return np.asarray(centered / centered.std(), np.float32)


def _extract_tiles(path: Path) -> Iterator[FloatImage]:
    with Image.open(path) as file:
        file.draft("RGB", (1500, 1000))
        photo = file.convert("RGB")
    photo = photo.reduce(max(min(photo.size) // 1000, 1))
    rng = Random(path.name)
    for _ in range(_TILE_CANDIDATES_PER_PHOTO):
        side = max(int(min(photo.size) * rng.uniform(0.15, 0.8)), 1)
        left, top = rng.randint(0, photo.width - side), rng.randint(0, photo.height - side)
        box = left, top, left + side, top + side
        tile = photo.resize((TEXTURE_SIZE, TEXTURE_SIZE), Image.Resampling.BILINEAR, box, reducing_gap=2)
        if abs(np.diff(np.asarray(tile.convert("L"), np.float32))).mean() > _MIN_TILE_GRADIENT:
            yield _standardize(np.asarray(tile, np.float32))


def _generate_texture(rng: np.random.Generator) -> FloatImage:
    """Sums octaves of noise, and may add polygons, lines and the joints of bricks or tiles."""
    size = TEXTURE_SIZE, TEXTURE_SIZE
    texture: FloatImage = np.zeros((*size, 3), np.float32)
    falloff = rng.uniform(0.2, 1.2)
    for cell_count in (3, 6, 12, 24, 48, 96):
        shape = cell_count, max(round(cell_count * rng.choice([0.15, 1, 1, 1])), 2)
        noise = rng.normal(size=(*shape, 1)) + 0.35 * rng.normal(size=(*shape, 3))
        texture += cv2.resize((noise / cell_count**falloff).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    texture /= texture.std()
    for _ in range(rng.choice([0, 0, 6, 20])):
        color = (1.5 * rng.normal() + 0.6 * rng.normal(size=3)).tolist()
        corners = rng.integers(-40, TEXTURE_SIZE + 40, (3, 2), dtype=np.int32)
        if rng.random() < 0.5:
            cv2.fillConvexPoly(texture, corners, color)
        else:
            cv2.polylines(texture, [corners], False, color, int(rng.integers(1, 5)))
    if rng.random() < 0.2:
        texture[:: rng.integers(6, 40)] -= 4
        texture[:, :: rng.integers(12, 190)] -= 4
    if rng.random() < 0.5:
        texture = np.ascontiguousarray(texture.swapaxes(0, 1))
    return cv2.GaussianBlur((texture - texture.mean()) / texture.std(), (3, 3), 0.6)
