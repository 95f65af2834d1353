"""Real samples, label modes and batches."""

import zipfile
from itertools import islice
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from support.images import compute_psnr, encode_image, render_text
from tpgsr.model.alphabet import Alphabet
from tpgsr.model.config import Layout, PreprocessingConfig
from tpgsr.model.errors import OptionError
from tpgsr.training.data.config import DataConfig
from tpgsr.training.data.dataloader import BatchFields, BatchStream, collate
from tpgsr.training.data.datasets import DatasetRecord, load_datasets
from tpgsr.training.data.label_modes import apply_label_mode, build_class_maps, merge_classes
from tpgsr.training.data.real_sampler import RealDataSampler
from tpgsr.training.structures import LabelMode, Sample, TargetQuality
from tpgsr.training.transforms.registration import register_pair

ALPHABET = Alphabet()
IMAGE = np.asarray(render_text("Bridge", size=40))


class ConstantSource:
    def __init__(self, text, hr_image=IMAGE):
        self._sample = Sample(IMAGE, hr_image, text)

    def sample(self, rng):
        return self._sample


def create_stream(synthetic, real, require_hr=False, **settings):
    config = DataConfig(**{"batch_columns": 1024, "workers": 0} | settings)
    return BatchStream(synthetic, real, config, PreprocessingConfig(), ALPHABET, BatchFields(), "seed", require_hr)


def write_image(path, image):
    path.write_bytes(encode_image(Image.fromarray(np.asarray(image))))
    return path


def draw_samples(records, count, **settings):
    sampler, rng = RealDataSampler(records, DataConfig(**settings)), Random(0)
    return [sampler.sample(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("label_mode", "label", "is_match"),
    [
        (LabelMode.EXACT, "Ab-1 2", True),
        (LabelMode.EXACT, "AB-1 2", False),
        (LabelMode.CASELESS, "AB-1 2", True),
        (LabelMode.CASELESS, "AB-12", False),
        (LabelMode.SPACELESS, "Ab-12", True),
        (LabelMode.SPACELESS, "Ab12", False),
        (LabelMode.ALPHANUMERIC, "AB12", True),
        (LabelMode.ALPHANUMERIC, "AB13", False),
    ],
)
def test_the_loss_penalizes_only_the_distinctions_that_a_label_makes(label_mode, label, is_match):
    printed_text = "Ab-1 2"
    frames = torch.nn.functional.one_hot(torch.tensor([ALPHABET.encode(printed_text)]), len(ALPHABET))
    batch = collate([Sample(IMAGE, None, label, label_mode=label_mode)], (128, 32), ALPHABET)
    log_probs = merge_classes((30.0 * frames).log_softmax(2), build_class_maps(ALPHABET)[batch.label_modes])
    loss = torch.nn.functional.ctc_loss(log_probs.transpose(0, 1), batch.labels, torch.tensor([6]), batch.label_lengths)
    assert (loss.item() < 1e-3) == is_match
    assert (apply_label_mode(printed_text, label_mode) == apply_label_mode(label, label_mode)) == is_match


def test_a_batch_has_the_requested_fields_and_selects_samples():
    samples = [
        Sample(IMAGE, IMAGE, "6≠2", text_mask=IMAGE[..., 0], target_quality=TargetQuality.FINE),
        Sample(IMAGE, None, "ab", Layout.UPSIDE_DOWN, IMAGE[..., 0]),
    ]
    batch = collate(samples, (64, 16), ALPHABET, BatchFields(hr_images=True, refiner_images=True, text_masks=True))
    assert [images.shape[1:3] for images in batch[:5]] == [(16, 64), (32, 128), (64, 256), (64, 256), (16, 64)]
    assert batch.target_qualities.tolist() == [TargetQuality.FINE, TargetQuality.NONE]
    assert list(map(ALPHABET.decode, batch.label_lists)) == ["6\ufffd2", ""]
    for selection in (torch.tensor([True, False]), torch.tensor([0])):
        selected = collate(samples, (64, 16), ALPHABET).select(selection)
        assert (selected.texts, selected.has_hr.tolist(), len(selected.hr_images)) == (["6≠2"], [True], 0)


def test_batches_fill_their_columns_and_mix_both_sources():
    stream = create_stream(ConstantSource("synthetic"), ConstantSource("real"), real_share=0.25)
    batches = list(islice(stream.create_dataloader(torch.device("cpu")), 40))
    for batch in batches:
        assert 0 <= len(batch.texts) * batch.lr_images.shape[2] - 1024 < batch.lr_images.shape[2]
    assert np.mean([text == "real" for batch in batches for text in batch.texts]) == pytest.approx(0.25, abs=0.08)


def test_unusable_samples_are_skipped_and_a_stream_of_only_those_fails():
    without_hr, too_long = ConstantSource("a", hr_image=None), ConstantSource("a" * 200)
    for unusable in (without_hr, too_long):
        assert set(next(iter(create_stream(ConstantSource("b"), unusable, True, real_share=0.5))).texts) == {"b"}
        with pytest.raises(OptionError, match="unusable"):
            next(iter(create_stream(None, unusable, True)))
    with pytest.raises(OptionError, match="--data"):
        create_stream(None, RealDataSampler([], DataConfig()))


def test_worker_processes_read_one_archive_concurrently(tmp_path, monkeypatch):
    monkeypatch.setattr("tpgsr.training.data.real_sampler._MAX_CACHED_RECORDS", 0)
    with zipfile.ZipFile(tmp_path / "signs.zip", "w") as archive:
        archive.writestr("labels.tsv", "".join(f"{index}.bmp\t{index}\n" for index in range(8)))
        for index in range(8):
            archive.writestr(f"{index}.bmp", encode_image(Image.fromarray(IMAGE), "BMP"))
    sampler = RealDataSampler(load_datasets([tmp_path])[0].records, DataConfig(severity=0, augment=False))
    batches = create_stream(None, sampler, workers=2).create_dataloader(torch.device("cpu"))
    assert len({text for batch in islice(batches, 10) for text in batch.texts}) == 8


def test_records_are_drawn_by_weight_and_keep_their_settings(tmp_path):
    path, tall_path = write_image(tmp_path / "a.png", IMAGE), write_image(tmp_path / "tall.png", np.rot90(IMAGE))
    records = [
        DatasetRecord(path, None, "single"),
        DatasetRecord(path, path, "pair"),
        DatasetRecord(path, None, "plate", LabelMode.ALPHANUMERIC, weight=6, allows_sr_target=False),
        DatasetRecord(tall_path, None, "tall"),
    ]
    samples = draw_samples(records, 300)
    texts = [sample.text for sample in samples]
    assert [texts.count(record.text) / 300 for record in records] == pytest.approx([0.1, 0.3, 0.6, 0], abs=0.06)
    for sample in samples:
        is_plate = sample.text == "plate"
        assert (sample.label_mode == LabelMode.ALPHANUMERIC) == (sample.hr_image is None) == is_plate


def test_without_augmentation_a_pair_is_unchanged(tmp_path):
    record = DatasetRecord(
        write_image(tmp_path / "lr.png", IMAGE[::2, ::2]), write_image(tmp_path / "hr.png", IMAGE), "a"
    )
    for sample in draw_samples([record], 20, augment=False):
        assert np.array_equal(sample.lr_image, IMAGE[::2, ::2])
        assert np.array_equal(sample.hr_image, IMAGE)


def test_registration_corrects_a_shift_and_rejects_unrelated_images():
    blurred = np.asarray(Image.fromarray(IMAGE).filter(ImageFilter.GaussianBlur(2)))
    shifted = np.roll(IMAGE, (2, -3), (0, 1))
    registered, is_registered = register_pair(shifted, blurred)
    assert is_registered
    assert compute_psnr(registered, IMAGE) > compute_psnr(shifted, IMAGE) + 10
    assert not register_pair(np.ascontiguousarray(IMAGE[::-1, ::-1]), blurred)[1]


def test_aligned_share_selects_whether_pairs_are_registered(tmp_path):
    blurred = Image.fromarray(IMAGE).filter(ImageFilter.GaussianBlur(1))
    shifted = np.roll(IMAGE, (3, -4), (0, 1))
    record = DatasetRecord(
        write_image(tmp_path / "lr.png", blurred), write_image(tmp_path / "hr.png", shifted), "Bridge"
    )

    def measure_psnr(aligned_share):
        samples = draw_samples([record], 40, aligned_share=aligned_share)
        pairs = [sample for sample in samples if sample.lr_image.shape == sample.hr_image.shape]
        return np.median([compute_psnr(sample.lr_image, sample.hr_image) for sample in pairs])

    assert measure_psnr(1) > measure_psnr(0) + 5
