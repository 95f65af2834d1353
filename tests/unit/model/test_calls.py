"""Lists, iterators, errors in place, `to_dict` and the options that change a result's presentation."""

import io
import json

import numpy as np
import pytest

from support.images import decode_image, encode_image, render_text
from tpgsr.model.errors import ImageError, OptionError

WORD = render_text("Station")


def test_error_in_list_names_index_and_path(pipeline, tmp_path):
    path = tmp_path / "broken.png"
    path.write_bytes(b"not an image")
    with pytest.raises(ImageError, match=r"images\[1\] \(.*broken.png\)") as raised:
        pipeline.recognize([WORD, path, WORD])
    assert raised.value.image_index == 1


def test_errors_return_keeps_positions(pipeline):
    outcomes = pipeline.recognize([b"", WORD, b"", b"", WORD, b""], errors="return")
    assert [outcome.image_index for outcome in outcomes] == list(range(6))
    assert [getattr(outcome, "text", None) for outcome in outcomes] == [None, "Station", None, None, "Station", None]


def test_errors_return_still_raises_on_invalid_option(pipeline):
    with pytest.raises(OptionError, match=r"^stages"):
        pipeline.recognize([WORD], stages=7, errors="return")


def test_recognize_accepts_file_objects_and_iterators(pipeline):
    assert pipeline.recognize(io.BytesIO(encode_image(WORD))).text == "Station"
    assert [result.text for result in pipeline.recognize(map(render_text, ["Open", "Closed"]))] == ["Open", "Closed"]
    assert pipeline.recognize(iter([])) == []


def test_to_dict_is_json_and_omits_absent_fields(pipeline):
    [result] = pipeline.enhance(WORD, regions=[(0, 0, *WORD.size)], alternatives=1, explain=True)
    fields = json.loads(json.dumps(result.to_dict()))
    assert decode_image(fields["image"]).size == (fields["width"], fields["height"]) == result.image.size
    assert (fields["region"][2], fields["steps"][0]["text"]) == (list(WORD.size), "Station")
    assert not {"image", "region", "lines", "id"} & pipeline.recognize(WORD).to_dict().keys()


def test_min_confidence_changes_only_status(pipeline):
    crop = render_text("KX-4821").reduce(5)
    default = pipeline.recognize(crop)
    above, below = (pipeline.recognize(crop, min_confidence=limit) for limit in (default.confidence, 1))
    assert (above.status, below.status, below.text) == ("ok", "low_confidence", default.text)


def test_rotate_false_reads_crop_as_sent(pipeline):
    assert [pipeline.recognize(WORD.rotate(180), rotate=rotate).rotation for rotate in (True, False)] == [180, 0]


def test_auto_contrast_stretches_faded_crop(pipeline):
    faded = render_text("Station", color="#202020", background="#404040")
    default, stretched = (pipeline.enhance(faded, auto_contrast=enabled).image for enabled in (False, True))
    assert np.ptp(default) < 80
    assert np.ptp(stretched) == 255


@pytest.mark.parametrize("region", [(0.1, 0.1, 0.9, 0.9), ((0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.9))])
def test_region_in_fractions_raises(pipeline, region):
    with pytest.raises(OptionError, match="fractions"):
        pipeline.recognize(WORD, regions=[region])
