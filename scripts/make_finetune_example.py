"""Writes a dataset of blurry part numbers with Cyrillic letters, which the bundled model cannot read."""

import argparse
import random
from pathlib import Path

from text_rendering import render_blurry_text

FONTS = ("LiberationSans-Bold", "LiberationSerif-Bold", "LiberationMono-Regular")
CROP_COUNT = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="a new directory")
    output_directory, rng = parser.parse_args().output_directory, random.Random(0)
    if output_directory.exists():
        parser.error(f"{output_directory} already exists")
    output_directory.mkdir(parents=True)
    rows = ["file,text"]
    for index in range(CROP_COUNT):
        text = f"{''.join(rng.choices('БГДЖЛПФЦЧШЭЮЯ', k=2))}-{rng.randrange(1000):03}"
        image = render_blurry_text(text, rng.choice(FONTS), "#202020", "#c8c4b8", rng.uniform(2, 5), index)
        image.save(output_directory / f"{index}.png")
        rows.append(f"{index}.png,{text}")
    (output_directory / "labels.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
