"""Reads the page headers of a Parquet column chunk, which pyarrow does not expose.

A header is a Thrift struct in the compact protocol. Field ids are those of parquet.thrift.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

_STOP, _TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 0, 1, 2, 4, 5, 6, 8, 12
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE = 2, 3
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_HEADER_V2 = 5, 7, 8
_NUM_VALUES = 1


class Page(NamedTuple):
    is_dictionary: bool
    value_count: int
    size: int  # in bytes, encoded but not compressed


def read_pages(stream: BinaryIO, chunk: Any) -> Iterator[Page]:
    """Yield the dictionary page and the data pages of the ColumnChunkMetaData `chunk`."""
    # Writers give an absent page the offset 0 or None.
    offset = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    remaining_values = chunk.num_values
    while remaining_values > 0:
        stream.seek(offset)
        header = _read_struct(stream)
        if header.get(_COMPRESSED_SIZE, -1) < 0 or _UNCOMPRESSED_SIZE not in header:
            raise ValueError(f"invalid Parquet page header at byte {offset}")
        offset = stream.tell() + header[_COMPRESSED_SIZE]
        if _DICTIONARY_HEADER in header:
            yield Page(True, header[_DICTIONARY_HEADER][_NUM_VALUES], header[_UNCOMPRESSED_SIZE])
        elif data_header := header.get(_DATA_HEADER) or header.get(_DATA_HEADER_V2):
            remaining_values -= data_header[_NUM_VALUES]
            yield Page(False, data_header[_NUM_VALUES], header[_UNCOMPRESSED_SIZE])


def _read_struct(stream: BinaryIO) -> dict[int, Any]:
    """Return the integer and struct fields by id, and skip the others."""
    fields: dict[int, Any] = {}
    field_id = 0
    while (byte := _read_byte(stream)) != _STOP:
        id_delta, field_type = divmod(byte, 16)
        field_id = field_id + id_delta if id_delta else _read_zigzag(stream)
        if field_type in (_I16, _I32, _I64):
            fields[field_id] = _read_zigzag(stream)
        elif field_type == _STRUCT:
            fields[field_id] = _read_struct(stream)
        elif field_type == _BINARY:
            stream.seek(_read_varint(stream), 1)
        elif field_type not in (_TRUE, _FALSE):
            raise ValueError(f"invalid Parquet page header before byte {stream.tell()}")
    return fields


def _read_zigzag(stream: BinaryIO) -> int:
    encoded = _read_varint(stream)
    return (encoded >> 1) ^ -(encoded & 1)


def _read_varint(stream: BinaryIO) -> int:
    value = shift = 0
    while (byte := _read_byte(stream)) >= 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    return value | byte << shift


def _read_byte(stream: BinaryIO) -> int:
    if not (data := stream.read(1)):
        raise ValueError("the file ends inside a Parquet page header")
    return data[0]
