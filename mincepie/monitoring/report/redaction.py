"""Removes URL credentials and the values of user-defined flags from the report's text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from mincepie.core.labels import escape_unprintable, truncate_middle
from mincepie.core.redaction import redact_urls

MASK = "***"

# Truncation may remove the @ or ? that marks the secret part of a URL.
_TRUNCATED_URL = re.compile(r"(://(?:[\w.-]+/)?)\S*?\.\.\.\S*")
# Shorter values, such as 10 or "en", would match by chance.
_MIN_TEXT_LENGTH, _MIN_NUMBER_LENGTH = 4, 6
_MIN_SUBSTRING_LENGTH = 8  # a secret of this length is masked even inside a longer word
_SCAN_MARGIN = 2000  # characters scanned beyond those shown, so that truncation splits no secret


class Redactor:
    def __init__(self, secret_values: Iterable[Any]) -> None:
        texts = map(redact_truncated_urls, _flatten_to_strings(secret_values))
        secrets = {variant for text in texts for variant in _list_encodings(text)}
        patterns = [_build_pattern(secret) for secret in sorted(secrets, key=len, reverse=True)]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def redact_text(self, text: str, max_length: int = 200) -> str:
        """Mask secrets, escape unprintable characters and truncate to `max_length`."""
        # URLs come first, because one with a masked prefix is no longer recognisable.
        text = redact_truncated_urls(truncate_middle(text, max_length + 2 * _SCAN_MARGIN))
        if self._pattern:
            text = self._pattern.sub(MASK, text)
        return truncate_middle(escape_unprintable(text), max_length)


def redact_truncated_urls(text: str) -> str:
    return _TRUNCATED_URL.sub(rf"\1{MASK}", redact_urls(text, MASK))


def _flatten_to_strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        min_length = _MIN_NUMBER_LENGTH if isinstance(value, int | float) else _MIN_TEXT_LENGTH
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            yield from _flatten_to_strings(value.values() if isinstance(value, Mapping) else value)
        elif value is not None and len(str(value).strip()) >= min_length:
            yield str(value)


def _list_encodings(text: str) -> set[str]:
    """Return `text` verbatim and as escaped in a repr, in JSON and in a URL."""
    data = text.encode(errors="surrogateescape")
    escaped = repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1]
    return {text, *escaped, quote(data), quote(data, safe=""), quote_plus(data)}


def _build_pattern(secret: str) -> str:
    if len(secret) < _MIN_SUBSTRING_LENGTH:
        return rf"(?<!\w){re.escape(secret)}(?!\w)"
    # A message truncated in the middle may retain either end of the secret.
    head, tail = map(re.escape, (secret[:_MIN_SUBSTRING_LENGTH], secret[-_MIN_SUBSTRING_LENGTH:]))
    return rf"{re.escape(secret)}|{head}\S*?(?=\.\.\.)|(?<=\.\.\.)\S*?{tail}"
