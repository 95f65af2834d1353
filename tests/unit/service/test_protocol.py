import dataclasses

from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tpgsr.model import results
from tpgsr.service import protocol


def test_result_round_trips_through_json():
    image = Image.effect_noise((32, 8), 50).convert("RGB")
    expected = results.Result(
        text="Café",
        confidence=0.5,
        status="ok",
        character_confidences=(0.25, 1.0, 1.0, 1.0),
        raw_text="Cafe",
        alternatives=(results.Alternative("Cafe", 0.125),),
        rotation=90,
        stages=1,
        model="v1",
        image=image,
        region=((0, 0), (4, 0), (4, 4), (0, 4.5)),
        lines=(results.Line("Café", 0.5, ((0, 0), (4, 0), (4, 4), (0, 4.5))),),
        steps=(results.Step("Cafe", 0.5, image, image, "abc"),),
    )
    body = protocol.encode_json({"model": "v1", "results": [protocol.encode_result(expected)]})
    actual = protocol.decode_record(
        protocol.decode_json(protocol.InferenceResponse, body)["results"][0] | {"model": "v1"}
    )
    assert actual.image.tobytes() == actual.steps[0].prior.tobytes() == image.tobytes()
    assert dataclasses.replace(actual, image=image, steps=expected.steps) == expected


def test_result_schema_has_every_pipeline_result_field():
    assert {field.name for field in dataclasses.fields(results.Result)} <= protocol.Result.__annotations__.keys()


def test_requests_round_trip_through_msgpack():
    options = protocol.load_options("enhance", {"scale": 3, "lexicon": ["a", "b"]})
    requests = [
        protocol.InferenceRequest(options, [{"data": b"\xff", "id": 1, "regions": [[0, 0, 4, 4]]}]),
        protocol.InferenceRequest(
            protocol.load_options("recognize", {}), [{"data": b""}], protocol.DetectionLimits(1, 2), True
        ),
    ]
    assert protocol.unpack_requests(protocol.pack_requests(requests)) == requests


def test_split_by_result_keeps_composite_whole():
    images = [{"data": b"", "index": 3, "regions": ["a", "b"]}]
    for options, expected in (({}, [["a"], ["b"]]), ({"composite": True}, [["a", "b"]])):
        parts = protocol.InferenceRequest(protocol.load_options("enhance", options), images).split_by_result()
        assert [part.images for part in parts] == [[images[0] | {"regions": regions}] for regions in expected]


@given(st.lists(st.binary(max_size=15)))
def test_chunk_images_preserves_order_within_limits(files):
    images = [{"data": data} for data in files]
    chunks = list(protocol.chunk_images(images, max_images=3, max_bytes=10))
    assert [image for chunk in chunks for image in chunk] == images
    for chunk in chunks:
        assert len(chunk) == 1 or (1 < len(chunk) <= 3 and sum(len(image["data"]) for image in chunk) <= 10)
