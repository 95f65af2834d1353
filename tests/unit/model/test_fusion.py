"""`fuse`: registration, frame rejection and the merged image."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.page_rendering import render_burst
from support.images import compute_psnr, render_text
from tpgsr.model.errors import OptionError
from tpgsr.model.layout.registration import register_frames


def test_fuse_beats_single_frames_and_majority_vote(pipeline):
    fused_count = single_count = vote_count = 0
    for burst in map(render_burst, range(500, 508)):
        texts = [result.text for result in pipeline.recognize(burst.frames)]
        single_count += texts.count(burst.text) / len(texts)
        vote_count += Counter(texts).most_common(1)[0][0] == burst.text
        fused_count += pipeline.recognize(burst.frames, fuse=True)[0].text == burst.text
    assert fused_count > max(single_count + 0.8, vote_count)


def test_fused_image_has_higher_psnr_than_every_frame(pipeline):
    burst = render_burst(500)
    singles = pipeline.enhance(burst.frames)
    best_psnr = max(map(compute_psnr, [result.image for result in singles], burst.sharp_frames, strict=True))
    [fused] = pipeline.enhance(burst.frames, fuse=True)
    assert compute_psnr(fused.image, burst.sharp_frames[0]) > best_psnr


def test_fuse_ignores_blank_and_ruined_frames(pipeline):
    word = render_text("KX-4821")
    gray, noise = Image.new("RGB", word.size, "gray"), Image.effect_noise(word.size, 80).convert("RGB")
    [result] = pipeline.enhance([gray, gray, gray, noise, word.filter(ImageFilter.GaussianBlur(5)), word], fuse=True)
    assert result.text == "KX-4821"
    assert compute_psnr(result.image, pipeline.enhance(word).image) > 30
    assert pipeline.recognize([gray, gray], fuse=True)[0].status == "no_text"


def test_fuse_takes_one_region_per_frame(pipeline):
    word, frames, regions = render_text("Bakery"), [], []
    for left in (10, 60, 130):
        frames.append(Image.new("RGB", (300, 120), "white"))
        frames[-1].paste(word, (left, 40))
        regions.append((left, 40, left + word.width, 40 + word.height))
    [result] = pipeline.enhance(frames, regions=regions, fuse=True)
    assert (result.text, result.image.width, result.region[0]) == ("Bakery", 2 * word.width, (10, 40))
    with pytest.raises(OptionError, match="regions has 2 entries"):
        pipeline.recognize(frames, regions=regions[:2], fuse=True)


def test_register_frames_has_subpixel_precision():
    scene = render_text("Harbor", size=96).filter(ImageFilter.GaussianBlur(4))
    offsets = [(0, 0), (3, 1), (6, 7)]
    frames = [np.asarray(scene.reduce(8, (x, y, x + 320, y + 88))) for x, y in offsets]
    reference, *others = register_frames(frames, 0)
    shifts = [(frame.transform @ np.linalg.inv(reference.transform)) @ (20, 5, 1) - (20, 5, 1) for frame in others]
    assert np.array(shifts)[:, :2] == pytest.approx(-np.array(offsets[1:]) / 8, abs=0.1)
