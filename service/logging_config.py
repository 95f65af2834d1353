"""Logs JSON Lines to standard error. Callers pass fields in `extra`, and never a user's image or text."""

import json
import logging
import traceback
from datetime import UTC, datetime

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message", "data"}
_JSON_ENCODER = json.JSONEncoder(default=str)


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object. It omits exception messages, which can quote user input."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info and record.exc_info[0]:
            fields["exception"] = "".join(traceback.format_tb(record.exc_info[2])) + record.exc_info[0].__name__
        return _JSON_ENCODER.encode(fields)


def configure_logging(level: str) -> None:
    """Install the JSON handler, and set the `level` of this package. Libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tpgsr").setLevel(level.upper())
    logging.captureWarnings(True)
    # The formatter does not use these fields (Logging HOWTO, "Optimization").
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    # These libraries log the input bytes that they cannot parse.
    for name in ("PIL", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
