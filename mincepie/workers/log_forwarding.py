"""Logging in workers that are not forked from the driver.

A worker's loggers get the levels of the driver's. Each logger that has handlers in the driver gets
one that sends records there, so handlers are never pickled and need no shared file system.
"""

import logging
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import filterfalse
from typing import Any, NamedTuple

from mincepie.engine.messages import Reply
from mincepie.workers.worker_process import LogRecords

_PRIMITIVES = (str, int, float, bool, type(None))


def emit_log_records(messages: Iterable[tuple[int, Reply | LogRecords]]) -> list[tuple[int, Reply]]:
    """Emit the log records among the workers' `messages`, and return the replies."""
    replies = []
    for worker, message in messages:
        if isinstance(message, LogRecords):
            for pickled in message.records:
                _emit_record(*pickle.loads(pickled))
        else:
            replies.append((worker, message))
    return replies


def _emit_record(logger_name: str, attributes: dict[str, Any]) -> None:
    """Pass a record to the driver's handlers of the logger that forwarded it."""
    record = _decode_record(attributes)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logger_name).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)


class _LoggerConfig(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handler_level: int | None = None  # the lowest; None if it has no handler
    has_custom_class: bool = False


class LogConfig(NamedTuple):
    """The driver's logging configuration, without its handlers."""

    loggers: dict[str, _LoggerConfig]  # those that differ from the default
    disable_level: int
    captures_warnings: bool

    @classmethod
    def from_current_process(cls) -> "LogConfig":
        loggers = {}
        for logger in _list_loggers():
            levels = [handler.level for handler in filterfalse(_is_null_handler, logger.handlers)]
            min_level = min(levels, default=None)
            config = _LoggerConfig(logger.level, logger.propagate, logger.disabled, min_level)
            if config != _LoggerConfig():
                is_custom = type(logger) not in (logging.Logger, logging.RootLogger)
                loggers[logger.name] = config._replace(has_custom_class=is_custom)
        captures_warnings = getattr(warnings.showwarning, "__module__", None) == "logging"
        return cls(loggers, logging.root.manager.disable, captures_warnings)

    def configure_logging(self, send: Callable[[LogRecords], None]) -> None:
        """Replace this process's configuration, including handlers that it inherited."""
        for name, config in self.loggers.items():
            if not config.has_custom_class:  # its library must be the one to create it
                logging.getLogger(name)
        for logger in _list_loggers():
            config = self.loggers.get(logger.name, _LoggerConfig())
            logger.level, logger.propagate, logger.disabled = config[:3]
            logger.handlers = list(filter(_is_null_handler, logger.handlers))
            if config.handler_level is not None:
                logger.addHandler(_ForwardingHandler(logger.name, config.handler_level, send))
        for logger in _list_loggers():
            if any(map(self._is_forwarded, _list_ancestors(logger))):
                logger.filters = []  # the driver applies them
        logging.disable(self.disable_level)  # which also clears the loggers' cached levels
        logging.captureWarnings(self.captures_warnings)

    def _is_forwarded(self, logger: logging.Logger) -> bool:
        return self.loggers.get(logger.name, _LoggerConfig()).handler_level is not None


class _ForwardingHandler(logging.Handler):
    def __init__(self, logger_name: str, level: int, send: Callable[[LogRecords], None]) -> None:
        super().__init__(level)
        self._logger_name, self._send = logger_name, send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            pickled = pickle.dumps((self._logger_name, _encode_record(record)))
            try:
                self._send(LogRecords([pickled]))
            except OSError:  # a mapper's child process has no channel to the driver
                print(self.format(record), file=sys.stderr)
        except Exception:
            self.handleError(record)


def _list_loggers() -> list[logging.Logger]:
    entries = [logging.root, *logging.root.manager.loggerDict.values()]
    return [entry for entry in entries if isinstance(entry, logging.Logger)]


def _list_ancestors(logger: logging.Logger) -> list[logging.Logger]:
    """Return `logger` and the loggers that its records propagate to."""
    parent = logger.parent if logger.propagate else None
    return [logger, *(_list_ancestors(parent) if parent else ())]


def _is_null_handler(handler: logging.Handler) -> bool:
    return type(handler) is logging.NullHandler


def _encode_record(record: logging.LogRecord) -> dict[str, Any]:
    """Return the record's attributes. An object becomes its text and, if possible, its pickle."""
    attributes = {**vars(record), "args": None, "exc_info": None}
    if record.args or not isinstance(record.msg, dict):  # JSON formatters take a dict as it is
        attributes["msg"] = record.getMessage()
    if record.exc_info and not record.exc_text:
        attributes["exc_text"] = logging.Formatter().formatException(record.exc_info)
    for name, value in attributes.items():
        if type(value) not in _PRIMITIVES:
            attributes[name] = str(value), b""
            with suppress(Exception):
                attributes[name] = str(value), pickle.dumps(value)
    return attributes


def _decode_record(attributes: dict[str, Any]) -> logging.LogRecord:
    for name, value in attributes.items():
        if isinstance(value, tuple):
            attributes[name], pickled = value
            with suppress(Exception):
                attributes[name] = pickle.loads(pickled)
    record = logging.makeLogRecord({})
    age_seconds = record.created - attributes["created"]
    attributes["relativeCreated"] = record.relativeCreated - 1000 * age_seconds
    attributes["levelname"] = logging.getLevelName(attributes["levelno"])
    vars(record).update(attributes)
    return record
