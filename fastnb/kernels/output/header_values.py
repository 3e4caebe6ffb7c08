"""Convert raw header values: From to its first bare address, and Date to ISO 8601 in UTC.

Mail programs order and punctuate dates freely, so each word and number is classified by its shape
and by the components already parsed. RFC 5322, section 4.3, lists the obsolete forms.
"""

from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, hash_16_bytes, look_up_hash
from fastnb.kernels.text.scan import (
    AT_SIGN,
    BACKSLASH,
    CLOSE_PAREN,
    CLOSE_SQUARE,
    COLON,
    COMMA,
    DASH,
    DOT,
    GREATER,
    LESS,
    OPEN_PAREN,
    OPEN_SQUARE,
    PLUS,
    QUOTE,
    SEMICOLON,
    SLASH,
    SPACE,
    ZERO,
    append_bytes,
    get_byte,
    is_digit,
    is_letter,
    peek_lowercase,
    skip_whitespace,
)
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# Without a limit, searching again from each unclosed bracket would take quadratic time.
_MAX_ENCLOSED_BYTES = 512

_MONTH_NAMES = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTHS = build_lookup_table({name: number for number, name in enumerate(_MONTH_NAMES, 1)})
# Hours behind UTC. Other names are ambiguous, and the RFC says to treat them as UTC.
_TIME_ZONES = build_lookup_table(
    {b"adt": 3, b"ast": 4, b"edt": 4, b"est": 5, b"cdt": 5}
    | {b"cst": 6, b"mdt": 6, b"mst": 7, b"pdt": 7, b"pst": 8}
)
_AM, _PM = pack_bytes(b"am"), pack_bytes(b"pm")
_MONTH_DAYS = make_constant(Bytes, [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_ISO_TEMPLATE = make_constant(Bytes, b"0000-00-00T00:00:00Z")
_MINUTE_SECONDS, _HOUR_SECONDS, _DAY_SECONDS = 60, 60 * 60, 24 * 60 * 60
_UNKNOWN = -1
_MAX_NUMBER = 10**6  # above any date component, and far below overflow
# The RFC's first year, and the last whole one that pandas can hold in nanoseconds.
_MIN_YEAR, _MAX_YEAR = 1900, 2261
_MAX_DATE_BYTES = 256  # the remainder is ignored


@kernel
def _find_enclosed_end(text: Bytes, start: int, closer: int) -> int:
    """Return the offset after the `closer` that matches `start`, or else `start + 1`."""
    offset, depth = start + 1, 1
    while offset < min(len(text), start + _MAX_ENCLOSED_BYTES):
        depth += (closer == CLOSE_PAREN and text[offset] == OPEN_PAREN) - (text[offset] == closer)
        if not depth:
            return offset + 1
        offset += 1 + (text[offset] == BACKSLASH)
    return start + 1


@inline
def _find_comment_end(text: Bytes, start: int) -> int:
    """Return the end of the comment that opens at `start`. Comments nest."""
    return _find_enclosed_end(text, start, CLOSE_PAREN)


@inline
def _find_lexeme_end(text: Bytes, offset: int) -> int:
    """Return the end of the quoted string, domain literal or single byte at `offset`."""
    if text[offset] == QUOTE or text[offset] == OPEN_SQUARE:
        return _find_enclosed_end(text, offset, QUOTE if text[offset] == QUOTE else CLOSE_SQUARE)
    return offset + 1


@inline
def _is_joiner(byte: int) -> bool:
    """Return whether obsolete syntax allows whitespace and comments around `byte`."""
    return byte == DOT or byte == AT_SIGN


@kernel
def extract_address(value: Bytes, out: Bytes) -> Bytes:
    """Write the address in `value` to `out`, without display name, comments or route. Return it.

    The result is empty if there is only a name. An address in angle brackets is preferred, since a
    forged display name often looks like an address.
    """
    value = value[: len(out)]
    offset = end = 0
    in_brackets = has_domain = has_gap = is_name = is_complete = False
    while offset < len(value):
        byte, start = value[offset], offset
        offset = (
            _find_comment_end(value, offset)
            if byte == OPEN_PAREN
            else _find_lexeme_end(value, offset)
        )
        ends_item = byte == COMMA or byte == SEMICOLON
        if byte <= SPACE or byte == OPEN_PAREN:
            has_gap = True
        elif byte == GREATER if in_brackets else ends_item and has_domain:
            break
        elif byte == LESS or (byte == COLON and (in_brackets or not has_domain)):
            # The preceding text was a display name, a group name or a route.
            in_brackets |= byte == LESS
            end, has_domain, is_name, is_complete = 0, False, False, False
        elif ends_item or byte == GREATER:
            has_gap = True
        else:
            if has_gap and end and not (_is_joiner(byte) or _is_joiner(out[end - 1])):
                if has_domain:
                    is_complete = True
                elif in_brackets:
                    out[end] = SPACE
                    end += 1
                else:
                    end, is_name = 0, True
            if not is_complete:
                end = append_bytes(out, end, value[start:offset])
            has_domain, has_gap = has_domain or byte == AT_SIGN, False
    # One plain word is a local user, such as root.
    is_address = has_domain or in_brackets or not (is_name or (end and out[0] == QUOTE))
    return out[: end if is_address else 0]


@kernel
def _skip_comments(text: Bytes, offset: int) -> int:
    """Skip whitespace and comments, which obsolete syntax allows between any two components."""
    offset = skip_whitespace(text, offset)
    while get_byte(text, offset) == OPEN_PAREN:
        offset = skip_whitespace(text, _find_comment_end(text, offset))
    return offset


@kernel
def _parse_number(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the value of the digits at `offset`, and their end."""
    value = 0
    while is_digit(get_byte(text, offset)):
        value = min(10 * value + text[offset] - ZERO, _MAX_NUMBER)
        offset += 1
    return value, offset


@kernel
def _parse_number_after(text: Bytes, offset: int, separator: int) -> tuple[int, int]:
    """Return the number after a `separator` at `offset`, and its end, or else 0 and `offset`."""
    start = _skip_comments(text, offset)
    digits_start = _skip_comments(text, start + 1)
    if get_byte(text, start) == separator and is_digit(get_byte(text, digits_start)):
        return _parse_number(text, digits_start)
    return 0, offset


@kernel
def _parse_time(text: Bytes, offset: int, hour: int) -> tuple[int, int]:
    """Parse the time that follows `hour`. Return the seconds since midnight, and the end.

    The seconds are `_DAY_SECONDS` or more if the time is invalid.
    """
    separator = get_byte(text, _skip_comments(text, offset))
    minute, offset = _parse_number_after(text, offset, separator)
    second, offset = _parse_number_after(text, offset, separator)
    _, offset = _parse_number_after(text, offset, DOT)  # a fraction
    if minute > 59 or second > 60:
        return _DAY_SECONDS, offset
    # Few parsers accept a leap second.
    return hour * _HOUR_SECONDS + minute * _MINUTE_SECONDS + min(second, 59), offset


@kernel
def _parse_utc_offset(text: Bytes, start: int) -> tuple[int, int]:
    """Return hhmm, hh:mm or hh at `start` as seconds ahead of UTC, and its end."""
    hours, end = _parse_number(text, start)
    if end - start > 2:
        hours, minutes = hours // 100, hours % 100
    else:
        minutes, end = _parse_number_after(text, end, COLON)
    utc_offset = hours * _HOUR_SECONDS + minutes * _MINUTE_SECONDS
    return (-utc_offset if text[start - 1] == DASH else utc_offset), end


@inline
def _look_up_abbreviation(table: Ints, word: Bytes) -> int:
    """Return the value in `table` for the first three letters of `word`, or `ABSENT`."""
    return look_up_hash(table, hash_16_bytes(peek_lowercase(word, 0, 3), 0, 0))


@kernel
def _parse_date(text: Bytes) -> tuple[int, int, int, int, int]:
    """Return the year, month, day and second of the day (or `_UNKNOWN`), and the UTC offset."""
    year = month = day = seconds = _UNKNOWN
    offset = utc_offset = 0
    has_zone = False
    while offset < len(text):
        start = offset
        if is_letter(text[offset]):
            while is_letter(get_byte(text, offset)):
                offset += 1
            word = text[start:offset]
            if _look_up_abbreviation(_MONTHS, word) != ABSENT and month == _UNKNOWN:
                month = _look_up_abbreviation(_MONTHS, word)
            elif (
                _look_up_abbreviation(_TIME_ZONES, word) != ABSENT
                and len(word) == 3
                and not has_zone
            ):
                utc_offset = -_look_up_abbreviation(_TIME_ZONES, word) * _HOUR_SECONDS
                has_zone = True
            elif peek_lowercase(word, 0, 3) == _PM and 0 <= seconds < 12 * _HOUR_SECONDS:
                seconds += 12 * _HOUR_SECONDS
            elif peek_lowercase(word, 0, 3) == _AM and seconds // _HOUR_SECONDS == 12:
                seconds -= 12 * _HOUR_SECONDS
        elif is_digit(text[offset]):
            number, offset = _parse_number(text, offset)
            digit_count, separator = offset - start, get_byte(text, _skip_comments(text, offset))
            is_signed = start > 0 and (text[start - 1] == PLUS or text[start - 1] == DASH)
            is_dotted = separator == DOT and year != _UNKNOWN and day != _UNKNOWN
            if seconds == _UNKNOWN and (separator == COLON or is_dotted):
                seconds, offset = _parse_time(text, offset, number)
            elif seconds != _UNKNOWN and (is_signed or (digit_count == 4 and year != _UNKNOWN)):
                if not has_zone:
                    utc_offset, offset = _parse_utc_offset(text, start)
                    has_zone = True
            elif (
                digit_count == 4
                and month == day == _UNKNOWN
                and (separator == DASH or separator == SLASH)
            ):
                year = number  # as in 2024-03-04
                month, offset = _parse_number_after(text, offset, separator)
                day, offset = _parse_number_after(text, offset, separator)
            elif digit_count <= 2 and day == _UNKNOWN:
                day = number
            elif year == _UNKNOWN:
                # Programs with a year 2000 bug wrote 2002 as 102 or 0102.
                year = number + (2000 if number < 50 else 1900 if number < 1000 else 0)
        else:
            offset = max(_skip_comments(text, offset), offset + 1)
    return year, month, day, seconds, utc_offset


@kernel
def _count_month_days(year: int, month: int) -> int:
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    return int(_MONTH_DAYS[month]) + (month == 2 and is_leap)


@kernel
def _write_digits(out: Bytes, end: int, number: int) -> None:
    """Write `number` right-aligned over the zeros that precede `end`."""
    while number:
        end -= 1
        out[end] = ZERO + number % 10
        number //= 10


@kernel
def format_iso_date(value: Bytes, out: Bytes) -> Bytes:
    """Return `value` as, for example, 2024-03-04T09:15:00Z in `out`, or empty if it is invalid."""
    year, month, day, seconds, utc_offset = _parse_date(value[:_MAX_DATE_BYTES])
    has_valid_month = _MIN_YEAR <= year <= _MAX_YEAR and 1 <= month <= 12
    if not (
        has_valid_month
        and 1 <= day <= _count_month_days(year, month)
        and 0 <= seconds < _DAY_SECONDS > abs(utc_offset)
    ):
        return out[:0]
    seconds -= utc_offset
    day, seconds = day + seconds // _DAY_SECONDS, seconds % _DAY_SECONDS
    if day == 0:
        year, month = (year - 1, 12) if month == 1 else (year, month - 1)
        day = _count_month_days(year, month)
    elif day > _count_month_days(year, month):
        year, month, day = (year + 1, 1, 1) if month == 12 else (year, month + 1, 1)
    end = append_bytes(out, 0, _ISO_TEMPLATE)
    _write_digits(out, 4, year)
    _write_digits(out, 7, month)
    _write_digits(out, 10, day)
    _write_digits(out, 13, seconds // _HOUR_SECONDS)
    _write_digits(out, 16, seconds // _MINUTE_SECONDS % 60)
    _write_digits(out, 19, seconds % _MINUTE_SECONDS)
    return out[:end]
