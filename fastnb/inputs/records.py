"""Encode a mapping as a record's bytes, and decode it. `kernels.abi.constants` has the format.

Each value is encoded either as a text or as items, each of which is one token.
"""

import datetime
import decimal
import enum
import functools
import math
import numbers
import operator
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastnb.inputs.scalars import is_instance, to_python_value
from fastnb.kernels.abi.constants import (
    ITEM_MARK,
    MAX_FIELDS,
    MAX_TEXT_BYTES,
    NAME_MARK,
    TEXT_FIELD,
    VALUE_MARK,
)

_NAME_PREFIX = bytes([NAME_MARK])
_VALUE_PREFIX = bytes([VALUE_MARK])
_ITEM_PREFIX = bytes([ITEM_MARK])
# The precision of a float32, so that a number's token does not depend on its column's type.
_SIGNIFICANT_DIGITS = 6
_WEEKDAY_ITEMS = [
    _ITEM_PREFIX + b"#weekday=" + day for day in b"mon tue wed thu fri sat sun".split()
]
_HOUR_ITEMS = [_ITEM_PREFIX + b"#hour=%d" % hour for hour in range(24)]
_TIME_TYPES = (datetime.date, datetime.time)
_IP_TYPE_NAMES = ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network")
_COLLECTION_TYPES = (list, tuple, set, frozenset)


def _encode_value(value: Any) -> bytes:
    """Return the bytes of a field's value, or raise TypeError if its type is unsupported."""
    if encoder := _ENCODERS_BY_TYPE.get(type(value)):
        return encoder(value)
    value = to_python_value(value)
    if isinstance(value, _TIME_TYPES):
        return _encode_time(value)
    # A data frame may store a list as a 1-D array.
    if isinstance(value, _COLLECTION_TYPES) or getattr(value, "ndim", 0) == 1:
        return _encode_items(value)
    return _format_value(value).encode("utf-8", "replace")


def _encode_items(values: Iterable[Any]) -> bytes:
    texts = [
        value if type(value) is str else _format_value(to_python_value(value)) for value in values
    ]
    if isinstance(values, set | frozenset):
        texts.sort()  # a set's order differs between processes
    return b"".join([_ITEM_PREFIX + text.encode("utf-8", "replace") for text in texts])


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | decimal.Decimal | numbers.Real):
        return _format_number(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return str(value, "utf-8", "replace")
    if isinstance(value, datetime.timedelta):
        return _format_number(value.total_seconds())
    if isinstance(value, _TIME_TYPES):  # an element of a list, so use only the first item
        return _encode_time(value).split(_ITEM_PREFIX)[1].decode()
    if isinstance(value, enum.Enum):
        return _format_value(value.value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, uuid.UUID) or is_instance(value, "ipaddress", *_IP_TYPE_NAMES):
        return str(value)
    raise TypeError(
        f"the value must be a str, a number, a date or a list of them, not {type(value).__name__}"
    )


def _format_number(value: Any) -> str:
    """Format `value`, with 3.0 as "3": pandas converts an integer column with a null to floats."""
    if not isinstance(value, int) and not math.isfinite(value):
        return "" if math.isnan(value) else str(float(value))
    if value == int(value):
        return str(int(value))
    text = f"{float(value):.{_SIGNIFICANT_DIGITS}g}"
    return f"{decimal.Decimal(text):f}" if "e" in text else text


def _encode_time(value: datetime.date | datetime.time) -> bytes:
    """Encode the date, weekday and hour as items.

    A datetime at midnight has no hour item, since pandas stores a date that way.
    """
    if isinstance(value, datetime.time):
        return _HOUR_ITEMS[value.hour]
    hour = b""
    if isinstance(value, datetime.datetime):
        if value.utcoffset():  # a column stores one time zone for all its rows
            value = value.astimezone(datetime.UTC)
        hour = _HOUR_ITEMS[value.hour] if value.hour or value.time() != datetime.time.min else b""
        value = value.date()
    return _ITEM_PREFIX + value.isoformat().encode() + _WEEKDAY_ITEMS[value.weekday()] + hour


# A fast path for the most common types, which avoids the `isinstance` checks.
_ENCODERS_BY_TYPE: dict[type, Callable[[Any], bytes]] = {
    str: lambda text: text.encode("utf-8", "replace"),
    int: b"%d".__mod__,
    float: lambda number: _format_number(number).encode(),
    uuid.UUID: lambda value: str(value).encode(),
    **dict.fromkeys((bool, type(None)), lambda value: _format_value(value).encode()),
    **dict.fromkeys(_COLLECTION_TYPES, _encode_items),
    **dict.fromkeys((datetime.datetime, *_TIME_TYPES), _encode_time),
}


class _RecordLayout(NamedTuple):
    """The encoding of all records that have the same field names in the same order."""

    field_order: tuple[int, ...]  # the fields' input indices, in encoded order
    reorder_values: Callable[[Sequence[Any]], Sequence[Any]]  # applies `field_order`
    template: bytes  # has "%b" for each value

    @property
    def empty_record(self) -> bytes:
        """The record whose values are all empty."""
        return self.template % ((b"",) * len(self.field_order))


def _encode_name(name: Any) -> bytes:
    if isinstance(name, str):
        return name.encode("utf-8", "backslashreplace")
    try:  # a table with no header has integer column names
        return b"%d" % operator.index(name)
    except TypeError:
        raise TypeError(f"a field name must be a str, not {name!r}") from None


@functools.lru_cache(maxsize=256)
def get_record_layout(names: tuple[Any, ...]) -> _RecordLayout:
    """Return the layout for `names`, sorted so that input order cannot affect even rounding."""
    if len(names) > MAX_FIELDS:
        raise ValueError(
            f"a record may have at most {MAX_FIELDS} fields, not {len(names)}: "
            "pass many features as a list in one field"
        )
    name_bytes = list(map(_encode_name, names))
    if len(set(name_bytes)) < len(name_bytes):
        duplicate = next(name for name in name_bytes if name_bytes.count(name) > 1)
        raise ValueError(f"two fields are named {duplicate.decode()!r}")
    order = sorted(range(len(names)), key=lambda i: (name_bytes[i] != TEXT_FIELD, name_bytes[i]))
    template = b"".join(
        _NAME_PREFIX + name_bytes[i].replace(b"%", b"%%") + _VALUE_PREFIX + b"%b" for i in order
    )
    return _RecordLayout(
        tuple(order), operator.itemgetter(*order) if len(order) > 1 else tuple, template
    )


def encode_record(record: Mapping[Any, Any]) -> bytes:
    """Return the bytes of `record`. An unsupported value raises TypeError with its field's name."""
    _, reorder_values, template = get_record_layout(tuple(record))
    values = reorder_values((*record.values(),))
    try:
        data = template % (*[v.encode() if type(v) is str else _encode_value(v) for v in values],)
        if len(data) <= MAX_TEXT_BYTES:
            return data
    except TypeError, UnicodeEncodeError:
        pass
    return template % reorder_values(tuple(_encode_field(*field) for field in record.items()))


def _encode_field(name: Any, value: Any) -> bytes:
    """Encode `value` up to the length that is tokenised, so that it cannot displace others."""
    try:
        return _encode_value(value)[:MAX_TEXT_BYTES]
    except TypeError as error:
        raise TypeError(f"field {name!r}: {error}") from None


def decode_record(data: bytes) -> dict[str, str | list[str]]:
    """Return a record that has the same tokens as the one that was encoded as `data`."""
    record: dict[str, str | list[str]] = {}
    for field in data.split(_NAME_PREFIX)[1:]:
        name, _, value = field.partition(_VALUE_PREFIX)
        text, *items = (part.decode(errors="replace") for part in value.split(_ITEM_PREFIX))
        record[name.decode()] = items or text
    return record
