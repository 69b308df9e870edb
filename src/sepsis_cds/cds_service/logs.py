"""Structured logs that hold no patient data."""

import logging
import sys
import traceback
from pathlib import Path

import structlog
from structlog.typing import EventDict

log: structlog.stdlib.BoundLogger = structlog.stdlib.get_logger("sepsis_cds")
# At these levels the libraries name no URL, query or task argument.
_QUIET = {"urllib3": logging.ERROR, "apscheduler": logging.ERROR, "werkzeug": logging.ERROR}


def configure_logging(level: int = logging.INFO) -> None:
    """One JSON object a line on standard error, from our code and from libraries alike."""
    formatter = structlog.stdlib.ProcessorFormatter(
        processors=[
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _exception_without_message,
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.JSONRenderer(),
        ]
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sepsis_cds").setLevel(level)
    for library, library_level in _QUIET.items():
        logging.getLogger(library).setLevel(library_level)
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


def _exception_without_message(_logger: object, _method: str, event: EventDict) -> EventDict:
    """An exception's message may quote a chart, so only its type and place are logged."""
    if given := event.pop("exc_info", None):
        kind, _, trace = given if isinstance(given, tuple) else sys.exc_info()
        event["exception"] = kind.__name__ if kind else None
        event["at"] = [f"{Path(f.filename).name}:{f.lineno}" for f in traceback.extract_tb(trace)]
    return event
