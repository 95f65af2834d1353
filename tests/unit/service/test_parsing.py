"""The query string and body parsers. `make fuzz` runs the same properties with many more examples."""

import base64
import contextlib
import json
import tracemalloc

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.fault_injection import SAMPLE_PNG
from tpgsr.model.errors import LimitError, MalformedInputError, OptionError, TpgsrError
from tpgsr.model.options import EnhanceOptions
from tpgsr.service.api.parsing import parse_query, parse_request
from tpgsr.service.api.schemas import ImageItem
from tpgsr.service.cost import estimate_cost
from tpgsr.service.protocol import encode_json, pack_requests, unpack_requests

MULTIPART = "multipart/form-data; boundary=b"
PART = b'--b\r\nContent-Disposition: form-data; name="file"%s\r\n\r\ndata\r\n'


def parse(body, content_type="", query=()):
    return parse_request("enhance", parse_query(query), content_type, body, max_images=8)


@pytest.mark.parametrize(
    ("body", "expected_id"),
    [
        (PART % b'; filename="caf\xc3\xa9 \xff.png"' + b"--b--\r\n", "café \ufffd.png"),
        (PART % b"" + b"--b--", None),
        (PART % b'; filename=""' + b"--b--", None),
        (b"[This is a preamble.]" * 9 + b"\r\n" + PART % b"" + b"--b--\r\n" + b"An epilogue." * 9, None),
    ],
)
def test_multipart_accepts_preamble_and_missing_filename(body, expected_id):
    (image,) = parse(body, MULTIPART).images
    assert (image["data"], image.get("id")) == (b"data", expected_id)


@pytest.mark.parametrize(
    ("body", "content_type", "error_class", "message"),
    [
        (PART % b"" * 2 + b"--", MULTIPART, MalformedInputError, "closing boundary"),
        (PART % b"" + b"--b--", "multipart/form-data", MalformedInputError, "Content-Type"),
        (PART % b"" * 9 + b"--b--", MULTIPART, LimitError, "over 8"),
        (b'{"images": [""], "options": {"region": 1}}', "", OptionError, "region"),
    ],
)
def test_parse_request_rejects_invalid_body(body, content_type, error_class, message):
    with pytest.raises(error_class, match=message):
        parse(body, content_type)


def test_options_come_from_query_or_body_but_not_both():
    body = b'{"images": ["", {"image": "", "regions": []}], "options": {"scale": 3}}'
    request = parse(body, query=[("fuse", "true"), ("region", "1,2,3.5,4")])
    assert request.options == EnhanceOptions(scale=3, fuse=True)
    assert [image["regions"] for image in request.images] == [[(1, 2, 3.5, 4)], []]
    with pytest.raises(OptionError, match="'scale' is both"):
        parse(body, query=[("scale", "3")])


@pytest.mark.parametrize("element", [b"0", b"[" * 100 + b"]" * 100, b'{"a":' * 100 + b"0" + b"}" * 100])
def test_json_with_too_many_values_is_rejected_before_parsing(element):
    body = b'{"images": [%s]}' % b",".join([element] * (4_000_000 // (len(element) + 1)))
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="values"):
            parse(body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("template", [b'{"images": [""], %s}', b'{"images": [{%s}]}', b'{"options": {%s}}'])
def test_json_with_many_unknown_keys_is_rejected_before_validation(template):
    with pytest.raises(MalformedInputError, match="keys"):
        parse(template % b",".join(b'"%d": 0' % number for number in range(1000)))


numbers = st.floats() | st.integers() | st.integers(0, 80)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(st.characters(), max_size=12),
    lambda values: st.lists(values, max_size=5) | st.dictionaries(st.text(max_size=5), values, max_size=3),
    max_leaves=10,
)
regions = st.tuples(*[numbers] * 4) | st.tuples(*[st.tuples(numbers, numbers)] * 4)
encoded_images = st.just(base64.b64encode(SAMPLE_PNG).decode()) | st.text(max_size=20)
option_names = st.sampled_from([*EnhanceOptions.model_fields, "region", "errors"])
items = st.one_of(
    encoded_images,
    st.fixed_dictionaries({"image": encoded_images, "regions": st.lists(regions, max_size=3)}),
    st.tuples(encoded_images, st.sampled_from(list(ImageItem.model_fields)), json_values).map(
        lambda parts: {"image": parts[0], parts[1]: parts[2]}
    ),
)
json_bodies = st.fixed_dictionaries(
    {"images": st.lists(items, min_size=1, max_size=3)},
    optional={"options": st.dictionaries(option_names, json_values, max_size=2)},
).map(lambda body: json.dumps(body).encode())
multipart_bodies = st.lists(
    st.sampled_from([PART % b"", b"--b", b"--", b"\r\n", b"Content-Disposition: form-data", b"; name=", b"file", b'"'])
    | st.sampled_from([b"; filename=", b"; filename*=", b"; filename*0*=", b"utf-8''", b"%ff", b"--b--\r\n"])
    | st.binary(max_size=6),
).map(b"".join)
dispositions = st.lists(
    st.sampled_from([b";", b"=", b'"', b"\\", b"filename", b"*", b"0", b"'", b"utf-16", b"%"]) | st.binary(max_size=3)
).map(lambda tokens: PART % (b"; " + b"".join(tokens)) + b"--b--")
query_values = st.one_of(
    st.text(max_size=12),
    st.sampled_from(["true", "1", "nan", "return", "[A-Z]+"]),
    st.lists(numbers, min_size=4, max_size=8).map(lambda values: ",".join(map(str, values))),
)
requests = st.tuples(
    json_bodies | multipart_bodies | dispositions | st.binary() | st.just(SAMPLE_PNG),
    st.just(MULTIPART) | st.text(st.characters(codec="latin-1")).map("multipart/form-data;".__add__),
    st.just([]) | st.lists(st.tuples(option_names, query_values), max_size=2),
)


def check_request_is_rejected_or_usable(request):
    """Every input gives a client error that can be sent, or a request that can be costed and sent to a worker."""
    try:
        parsed = parse(*request)
    except TpgsrError as error:
        assert 400 <= error.status < 500
        assert len(encode_json(str(error))) < 3000
        return
    assert unpack_requests(pack_requests([parsed]))[0].options == parsed.options
    for image in parsed.images:
        with contextlib.suppress(TpgsrError):
            assert 1 <= estimate_cost(image, parsed.options, 0).crop_equivalents < 1e6


def check_files_round_trip(files):
    request = httpx.Request("POST", "http://127.0.0.1", files=[("file", file) for file in files])
    images = parse(request.read(), request.headers["content-type"]).images
    assert [(image["id"], image["data"]) for image in images] == files


file_names = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters='"\\'), min_size=1)
files = st.lists(st.tuples(file_names, st.binary()), min_size=1, max_size=3)

test_request_is_rejected_or_usable = given(requests)(check_request_is_rejected_or_usable)
test_multipart_files_round_trip = given(files)(check_files_round_trip)


@pytest.mark.fuzz
@pytest.mark.filterwarnings("error")
@settings(max_examples=10_000)
@given(requests, files)
def test_fuzz_parsers(request_parts, uploaded_files):
    check_request_is_rejected_or_usable(request_parts)
    check_files_round_trip(uploaded_files)
