import string
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
from fontTools import subset
from fontTools.ttLib import TTFont
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tpgsr.model.alphabet import DEFAULT_CHARACTERS, UNKNOWN, Alphabet, normalize_text
from tpgsr.model.config import Layout
from tpgsr.model.errors import MalformedInputError, OptionError
from tpgsr.training.data.config import DataConfig
from tpgsr.training.data.datasets import load_datasets
from tpgsr.training.sampling import WeightTable
from tpgsr.training.structures import TargetQuality
from tpgsr.training.synthesis.canvas import Layer
from tpgsr.training.synthesis.font_library import FontLibrary
from tpgsr.training.synthesis.generator import create_sample_generator
from tpgsr.training.synthesis.patterns import fill_template
from tpgsr.training.synthesis.text_layout import render_seven_segment_display
from tpgsr.training.synthesis.text_sampler import TextSampler
from tpgsr.training.synthesis.textures import load_textures
from tpgsr.training.workflows.export_synthetic import export_pairs

FONT_ROOT = Path("/usr/share/fonts/truetype")
WORD_ODDS = dict.fromkeys(["harbor", "station", "market", "bakery", "garden", "closed", "museum", "bridge", "exit"], 5)
WORD_LIST = "".join(f"{word}\t{odds}\n" for word, odds in WORD_ODDS.items())


@pytest.fixture(scope="module")
def font_directory(tmp_path_factory):
    """A fixed set of fonts, so that no test depends on which others are installed."""
    directory = tmp_path_factory.mktemp("fonts")
    for name in ("DejaVuSans.ttf", "DejaVuSansMono-Bold.ttf", "DejaVuSerif.ttf"):
        (directory / name).symlink_to(FONT_ROOT / "dejavu" / name)
    return directory


@pytest.fixture(scope="module")
def create_generator(font_directory):
    def create(image_height=40, **settings):
        config = DataConfig(**settings)
        return create_sample_generator(config, DEFAULT_CHARACTERS, WORD_LIST, [font_directory], (), image_height)

    return create


@pytest.fixture(scope="module")
def generator(create_generator):
    return create_generator(oblique_share=0.1)


@pytest.fixture(scope="module")
def samples(generator):
    return draw_samples(generator, 700)


def draw_samples(generator, count):
    rng = Random(0)
    return [generator.sample(rng) for _ in range(count)]


def test_a_weight_table_follows_its_weights():
    table, rng = WeightTable({"never": 0, "rare": 1, "common": 9, "also never": 0}), Random(0)
    counts = Counter(table.sample(rng) for _ in range(2000))
    assert counts == pytest.approx({"rare": 200, "common": 1800}, abs=40)


def test_a_template_keeps_its_literals():
    text = fill_template(Random(0), ["{EXP} 99/Y"])
    assert text[:4] == "EXP "
    assert text[4:6].isdigit()
    assert 1990 <= int(text[7:]) < 2030


@given(st.integers())
def test_a_seed_determines_a_sample(generator, seed):
    first, second = (generator.sample(Random(seed)) for _ in range(2))
    assert (first.text, first.layout) == (second.text, second.layout)
    assert np.array_equal(first.lr_image, second.lr_image)
    assert np.array_equal(first.hr_image, second.hr_image)


def test_scenes_have_every_layout_and_well_formed_samples(samples):
    assert {sample.layout for sample in samples} == set(Layout)
    assert 0 < sum(not sample.text and sample.layout == Layout.UPRIGHT for sample in samples) < 20
    for sample in samples:
        assert sample.text == normalize_text(sample.text)
        assert sample.lr_image.dtype == sample.hr_image.dtype == np.uint8
        assert sample.text_mask.shape == sample.hr_image.shape[:2]
        assert sample.text_mask.any() or not sample.text


def test_labels_match_the_images(samples, pipeline):
    def simplify(text):
        return "".join(filter(str.isalnum, text.lower()))

    upright = [sample for sample in samples if sample.layout == Layout.UPRIGHT][:80]
    results = pipeline.recognize([sample.hr_image for sample in upright], stages=0)
    matches = [simplify(result.text) == simplify(sample.text) for result, sample in zip(results, upright, strict=True)]
    assert np.mean(matches) > 0.6


def test_words_teach_every_letter_of_the_alphabet():
    texts, rng = TextSampler(WORD_ODDS, DEFAULT_CHARACTERS), Random(0)
    lines = [texts.sample_text(rng) for _ in range(25_000)]
    # Short strings are excluded because some are drawn uniformly from the alphabet.
    characters = {character for line in lines if len(line) > 4 for character in line}
    assert characters >= {"ß", "İ"}
    assert {character.lower() for character in characters} >= set(filter(str.islower, DEFAULT_CHARACTERS))
    assert {character for line in lines for character in line} <= set(DEFAULT_CHARACTERS)


def test_a_character_outside_the_alphabet_is_labeled_as_unknown():
    texts, alphabet, rng = TextSampler(WORD_ODDS, DEFAULT_CHARACTERS), Alphabet(), Random(0)
    for text in (texts.sample_unknown_text(rng) for _ in range(300)):
        assert alphabet.decode(alphabet.encode(text)).count(UNKNOWN) == 1


def test_oblique_words_are_narrower_and_more_degraded(create_generator):
    def measure_size(oblique_share):
        samples = draw_samples(create_generator(motif="words", oblique_share=oblique_share), 300)
        widths = [sample.hr_image.shape[1] / len(sample.text) for sample in samples]
        return np.median(widths), np.mean([len(sample.lr_image) for sample in samples])

    (oblique_width, oblique_height), (frontal_width, frontal_height) = measure_size(1), measure_size(0)
    assert oblique_width < 0.8 * frontal_width
    assert oblique_height < frontal_height


@pytest.mark.parametrize("motif", ["words", "glyphs"])
def test_simple_motifs_are_upright_and_sharp_at_severity_zero(create_generator, motif):
    for sample in draw_samples(create_generator(motif=motif, severity=0), 60):
        assert sample.layout == Layout.UPRIGHT
        assert len(sample.text) == 1 if motif == "glyphs" else sample.text
        assert np.array_equal(sample.lr_image, sample.hr_image)


def test_only_upright_images_of_64_rows_are_fine_targets(create_generator, samples):
    assert {sample.target_quality for sample in samples} == {TargetQuality.COARSE}
    for sample in draw_samples(create_generator(image_height=64), 60):
        if sample.layout == Layout.UPRIGHT:
            assert (len(sample.hr_image), sample.target_quality) == (64, TargetQuality.FINE)


def test_an_alphabet_of_another_script_needs_a_font_that_has_it(font_directory):
    config, alphabet = DataConfig(motif="words"), "出口安全"
    generator = create_sample_generator(config, alphabet, "", [font_directory, FONT_ROOT / "wqy"])
    assert {character for sample in draw_samples(generator, 20) for character in sample.text} == set(alphabet)
    with pytest.raises(MalformedInputError, match=f"No font .*{alphabet}"):
        create_sample_generator(config, alphabet, "", [font_directory])


def test_a_web_font_combines_its_unicode_ranges_and_a_corrupt_font_is_skipped(tmp_path, caplog):
    for name, characters in {"latin": string.ascii_letters + string.digits, "latin-ext": "Łź"}.items():
        with TTFont(FONT_ROOT / "dejavu" / "DejaVuSansMono.ttf") as font:
            subsetter = subset.Subsetter(subset.Options(layout_features=[], hinting=False))
            subsetter.populate(text=characters)
            subsetter.subset(font)
            font.flavor = "woff"
            font.save(tmp_path / f"sans-{name}-400-normal.woff")
    (tmp_path / "truncated.ttf").write_bytes(b"\0\1\0\0\0\5")
    (font,) = FontLibrary([tmp_path]).general.items
    assert font.covers("Łodź 1")
    assert not font.covers("é")
    assert "truncated.ttf" in caplog.text


def test_a_display_sometimes_shows_its_unlit_segments(tmp_path, font_directory):
    (tmp_path / "DSEG7Classic-Bold.ttf").symlink_to(font_directory / "DejaVuSansMono-Bold.ttf")
    (font,), rng = FontLibrary([tmp_path, font_directory]).seven_segment, Random(0)
    masks = [render_seven_segment_display(rng, font, "1.1").layers[Layer.TEXT] for _ in range(30)]
    has_faint_area = [np.sum((mask > 0) & (mask < 52)) > 0.5 * np.sum(mask > 128) for mask in masks]
    assert 5 < sum(has_faint_area) < 20


def test_only_detailed_photographs_add_textures(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "gravel.jpg")
    Image.new("RGB", (300, 200), "skyblue").save(tmp_path / "sky.png")
    (tmp_path / "corrupt.png").write_bytes(b"")
    tiles = load_textures(tmp_path)[len(load_textures(tmp_path / "missing")) :]
    assert [tile.std() for tile in tiles] == pytest.approx([1] * 15, abs=1e-3)


def test_exported_pairs_load_as_a_dataset(generator, tmp_path):
    assert list(export_pairs(generator, tmp_path, 12, seed=0)) == list(range(12))
    exported = [record.load() for record in load_datasets([tmp_path])[0].records]
    expected = [sample for sample in draw_samples(generator, 20) if sample.layout == Layout.UPRIGHT][:12]
    assert [sample.text for sample in exported] == [sample.text for sample in expected]
    assert np.array_equal(exported[-1].lr_image, expected[-1].lr_image)
    with pytest.raises(OptionError, match="not empty"):
        next(export_pairs(generator, tmp_path, 1, seed=0))
