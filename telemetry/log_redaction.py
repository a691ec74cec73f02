"""Keeps providers' keys out of every log record of this process, and text too where that is not stored."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from passgate import redaction
from passgate.checks import Unverifiable

_NEVER_QUOTING = ("passgate", "uvicorn")
_withholds_text = False


def withhold_text(is_on: bool) -> None:
    """For the whole process, since a library's record does not say which request it is about."""
    global _withholds_text
    if is_on != _withholds_text:
        _withholds_text = is_on
        logging.captureWarnings(is_on)  # pydantic's warnings quote the value, which may be a reply


@cache
def install() -> None:
    """Records are changed as they are made: litellm has handlers of its own, which no filter of ours would reach."""
    make = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*arguments, **keywords)
        _redact(record)
        return record

    logging.setLogRecordFactory(make_redacted)


def _redact(record: logging.LogRecord) -> None:
    if _withholds_text and not (record.name or "").startswith(_NEVER_QUOTING):
        record.msg, record.args = f"{record.name} logged something at {record.filename}:{record.lineno}", ()
    if _withholds_text and isinstance(record.args, tuple):
        record.args = tuple(a.code if isinstance(a, Unverifiable) else a for a in record.args)
    with suppress(TypeError, ValueError, KeyError):  # a faulty format is the handler's to report
        message = record.getMessage()
        if (redacted := redaction.scrub(message)) != message:
            record.msg, record.args = redacted, ()
    if record.exc_info and (error := record.exc_info[1]):
        whole = "".join(traceback.format_exception(error))
        shown = redaction.scrub("".join(_without_messages(error)) if _withholds_text else whole)
        if shown != whole:
            record.exc_info, record.exc_text = None, shown.rstrip()


def _without_messages(error: BaseException | None) -> Iterator[str]:
    for _ in range(10):  # a chain may loop
        if error is None:
            return
        yield "Traceback (most recent call last):\n"
        yield from traceback.format_tb(error.__traceback__)
        yield f"{type(error).__name__}: …\n"
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        if error := inner or error.__cause__ or error.__context__:
            yield "\nIt came of:\n\n"
