"""Reads the tensors of a PyTorch file without running code from it.

The public `crnn.pth` has the format from before PyTorch 1.6, which `torch.load` opens only by trusting the file: three
header pickles, the pickled state dict, a pickled list of storage keys, and then the data of each storage.

This module interprets the pickle opcodes itself. Even with a restricted `find_class`, `pickle.Unpickler` allocates
memory for any memo index, and hashes dict keys of any depth.
"""

import io
import pickle
import pickletools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tpgsr.model.errors import CheckpointError

HEADER_PICKLE_COUNT = 3
MAX_OPCODE_COUNT = 200_000  # A tensor takes about 40.
STORAGE_DTYPES = {"FloatStorage": "<f4", "LongStorage": "<i8"}

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class _Global(NamedTuple):
    """A class or function that the pickle names. It is never imported."""

    name: str


@dataclass
class _TensorView:
    """A tensor whose storage has not been read yet."""

    arguments: tuple[Any, ...]
    """The storage as (key, start), then the offset, the shape and the strides."""


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the state dict in `path`, a PyTorch file in the legacy or the zip format.

    Raises:
        CheckpointError: The file is corrupt, or holds anything but a dict of tensors.
        OSError: The file cannot be read.
    """
    data = path.read_bytes()
    try:
        is_legacy = data.startswith(pickle.PROTO)
        tensors = _parse_legacy_file(data) if is_legacy else torch.load(io.BytesIO(data), "cpu", weights_only=True)
        if not all(isinstance(name, str) and tensor.numel() <= len(data) for name, tensor in tensors.items()):
            raise ValueError("a key is not a string, or a tensor is larger than the file")
    except Exception as error:  # A malformed structure fails in many ways.
        raise CheckpointError(f"{path} is corrupt, or is not a PyTorch file with only tensors.") from error
    return dict(tensors)


def _parse_legacy_file(data: bytes) -> dict[str, Tensor]:
    stream = io.BytesIO(data)
    dtypes_by_key: dict[str, str] = {}
    *_, views, keys = (_interpret_pickle(stream, dtypes_by_key) for _ in range(HEADER_PICKLE_COUNT + 2))
    storages = {}
    for key in keys:
        element_count = int.from_bytes(stream.read(8), "little")
        values = np.frombuffer(data, dtypes_by_key[_check_string(key)], element_count, stream.tell())
        stream.seek(values.nbytes, io.SEEK_CUR)
        storages[key] = torch.tensor(values)
    tensors = {}
    for name, view in views.items():
        (key, start), offset, shape, strides, *_ = view.arguments
        tensors[name] = storages[_check_string(key)].as_strided(shape, strides, start + offset)
    return tensors


def _interpret_pickle(stream: io.BytesIO, dtypes_by_key: dict[str, str]) -> Any:
    """Run one pickle of protocol 2, and add the dtype of each storage that it mentions to `dtypes_by_key`."""
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []
    memo: dict[int, Any] = {}
    argument: Any
    for opcode_count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if opcode_count > MAX_OPCODE_COUNT:
            raise ValueError(f"a pickle has over {MAX_OPCODE_COUNT:,} opcodes")
        items = []
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, outer_stacks.pop()
        elif opcode.name in ("TUPLE1", "TUPLE2", "TUPLE3", "SETITEM", "APPEND"):
            item_count = len(opcode.stack_before) - (not opcode.name.startswith("TUPLE"))
            items = [stack.pop() for _ in range(item_count)][::-1]
        match opcode.name:
            case "PROTO" | "STOP":
                pass
            case "MARK":
                outer_stacks.append(stack)
                stack = []
            case "BININT" | "BININT1" | "BININT2" | "LONG1" | "BINUNICODE" | "BINSTRING" | "SHORT_BINSTRING":
                stack.append(argument)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST":
                stack.append([])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                stack[-1].update(zip(map(_check_string, items[::2]), items[1::2], strict=True))
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(_Global(argument.rpartition(" ")[2]))
            case "BINPERSID":
                _, storage_class, key, _, _, storage_view = stack.pop()
                dtypes_by_key[_check_string(key)] = STORAGE_DTYPES[storage_class.name]
                stack.append((key, int(storage_view[1]) if storage_view else 0))
            case "REDUCE":
                arguments = stack.pop()
                stack.append(_construct_object(stack.pop().name, arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], _TensorView):  # The state of an OrderedDict is metadata.
                    stack[-1].arguments = state
            case _:
                raise ValueError(f"unsupported opcode {opcode.name}")
    return stack.pop()


def _construct_object(name: str, arguments: tuple[Any, ...]) -> dict[str, Any] | _TensorView:
    if name == "OrderedDict":  # Python 2 passes the items as a list of pairs, which is consumed once.
        pairs = arguments[0] if arguments else []
        mapping = {_check_string(key): value for key, value in pairs}
        pairs.clear()
        return mapping
    if name in ("FloatTensor", "_rebuild_tensor", "_rebuild_tensor_v2"):
        return _TensorView(arguments)
    raise ValueError(f"unsupported callable {name!r}")


def _check_string(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key is a {type(key).__name__}, not a string")
    return key
