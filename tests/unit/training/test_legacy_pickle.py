import io
import pickle
import tracemalloc
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tpgsr.model.errors import CheckpointError
from tpgsr.training.checkpoints.legacy_pickle import read_tensors

MAX_ALLOCATED_BYTES = 20 << 20


def serialize_tensors(tensors, zipped=False):
    buffer = io.BytesIO()
    torch.save(tensors, buffer, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


VALID_FILE = serialize_tensors(nn.BatchNorm1d(3).state_dict())
HEADER = pickle.dumps(0, 2) * 3

fragments = st.sampled_from([bytes([opcode]) for opcode in b"()]}tsuaeRbQN0.2\x85\x86\x87\x88\x81"]) | st.builds(
    bytes.__add__,
    st.sampled_from([bytes([opcode]) for opcode in b"JKXTUBqrhj\x8a\x8b\x8d\x8e\x95\x96"]),
    st.sampled_from([b"\x00", b"\x01", b"\xff\xff\xff\x7f", b"\x00\x00\x00\x04", b"\xff" * 8]) | st.binary(max_size=8),
)


@st.composite
def mutated_files(draw):
    data = bytearray(VALID_FILE)
    for _ in range(draw(st.integers(1, 4))):
        offset = draw(st.integers(0, len(data)))
        data[offset : offset + draw(st.integers(0, 4))] = draw(fragments | st.binary(max_size=4))
    return bytes(data)


fuzzed_files = mutated_files() | st.lists(fragments, max_size=30).map(
    lambda parts: HEADER + b"\x80\x02" + b"".join(parts)
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tensors") / "weights.pth"


def check_reads_or_rejects(path, data):
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with suppress(CheckpointError):
            for name, tensor in read_tensors(path).items():
                assert isinstance(name, str)
                assert tensor.numel() <= len(data)
        assert tracemalloc.get_traced_memory()[1] < MAX_ALLOCATED_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("zipped", [False, True])
def test_read_tensors_returns_saved_tensors(path, zipped):
    tensors = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.LSTM(4, 3)).state_dict()
    tensors["view"] = tensors["2.weight_ih_l0"][2:7].T
    path.write_bytes(serialize_tensors(tensors, zipped))
    torch.testing.assert_close(read_tensors(path), dict(tensors), rtol=0, atol=0)


def test_read_tensors_accepts_python_2_layout(path):
    """PyTorch 0.1 pickled an OrderedDict as a list of pairs, and a tensor as a class with state."""
    storage = b"(U\x07storagectorch\nFloatStorage\nU\x01kU\x03cpuK\x03NtQ"
    tensor = b"ctorch\nFloatTensor\n)R(" + storage + b"K\x01K\x02\x85K\x01\x85tb"
    weights = b"\x80\x02ccollections\nOrderedDict\n]](U\x04bias" + tensor + b"ea\x85R."
    values = (3).to_bytes(8, "little") + torch.tensor([1.0, 2, 3]).numpy().tobytes()
    path.write_bytes(HEADER + weights + b"\x80\x02]U\x01ka." + values)
    assert read_tensors(path)["bias"].tolist() == [2, 3]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(VALID_FILE[:-4], id="truncated"),
        pytest.param(HEADER + b"\x80\x02}r\xff\xff\xff\x7f.", id="large memo index"),
        pytest.param(HEADER + b"\x80\x02})" + b"\x85" * 500_000 + b"Ns.", id="deeply nested key"),
        pytest.param(HEADER + b"\x80\x02})" + b"q\x00h\x00\x86" * 60 + b"Ns.", id="exponential key"),
        pytest.param(serialize_tensors({"weight": torch.ones(1).expand(10**6, 10**6)}), id="broadcast tensor"),
    ],
)
def test_read_tensors_rejects_corrupt_file(path, data):
    path.write_bytes(data)
    with pytest.raises(CheckpointError, match="only tensors"):
        read_tensors(path)


@given(fuzzed_files)
def test_read_tensors_reads_or_rejects_fuzzed_file(path, data):
    check_reads_or_rejects(path, data)


@pytest.mark.fuzz
@settings(max_examples=30_000, derandomize=False)
@given(fuzzed_files)
def test_read_tensors_survives_long_fuzz_run(path, data):
    check_reads_or_rejects(path, data)
