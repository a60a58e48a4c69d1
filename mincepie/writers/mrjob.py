"""The format of mrjob's default output protocol."""

from typing import Any

from mincepie.writers.basic import BasicWriter
from mincepie.writers.text_encoding import JsonEncoder

_encoder = JsonEncoder(ensure_ascii=True)


class MRJobWriter(BasicWriter):
    """Lines of JSON key, tab, JSON value, as mrjob writes them."""

    def format(self, keys: list[Any], values: list[Any]) -> str:
        return self.join_lines(_encoder.encode_all(keys), "\t", _encoder.encode_all(values))
