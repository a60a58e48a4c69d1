"""JSON Lines output."""

from typing import Any

from mincepie.writers.basic import BasicWriter
from mincepie.writers.text_encoding import encode_json

_ESCAPED_BYTES = bytes(range(32)) + b'"\\'


class JsonLinesWriter(BasicWriter):
    """Lines of {"key": ..., "value": ...}; under --values_only, of the value alone."""

    def format(self, keys: list[Any], values: list[Any]) -> str:
        if self.options.values_only:
            return self.join_lines((), "", encode_json.encode_all(values))
        pairs = zip(encode_json.encode_all(keys), encode_json.encode_all(values), strict=True)
        return "".join([f'{{"key": {key}, "value": {value}}}\n' for key, value in pairs])

    def _render_columns(self, batch: Any) -> bytes:
        from mincepie.columnar import rendering

        def format_column(column: Any) -> Any:
            return rendering.format_json(column, encode_json.encode_all, _ESCAPED_BYTES)

        if self.options.values_only:
            return rendering.join_lines([format_column(batch.values)], "")
        cells = [format_column(batch.keys), format_column(batch.values)]
        return rendering.join_lines(cells, ', "value": ', '{"key": ', "}")
