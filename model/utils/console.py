"""Output escaping and error handling for the `tpgsr` and `tpgsr-train` commands."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tpgsr.model.errors import TpgsrError

# C0 and C1 controls, line and paragraph separators, bidirectional overrides, and surrogates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_EXTRA_BY_MODULE = {
    **dict.fromkeys(["numba", "openvino", "rapidfuzz", "safetensors", "threadpoolctl", "torch"], "torch"),
    **dict.fromkeys(["cv2", "fontTools", "jinja2", "tensorboard"], "train"),
}


def escape_control_characters(text: str) -> str:
    """Return `text` with the characters escaped that could control a terminal, break a line or reorder it."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """On an error that the user can fix, print one line to standard error and exit with status 2."""
    try:
        yield
    except BrokenPipeError:
        raise  # The consumer of standard output has exited, which Typer handles silently.
    except (TpgsrError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if not (extra := _EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])):
            raise
        message = f"This command needs {error.name}. Install tpgsr with its `{extra}` extra."
    else:
        return
    print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
    raise SystemExit(2)
