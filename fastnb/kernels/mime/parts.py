"""Determine the media kind of one MIME part, decode its body and add its tokens.

An iCalendar part (RFC 5545) gives only the properties that a mail client displays.
"""

from fastnb.kernels.abi.constants import ATTACHMENT
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.html.prescan import find_meta_charset
from fastnb.kernels.html.visible_text import extract_visible_text
from fastnb.kernels.mime.headers import decode_field
from fastnb.kernels.mime.limits import reserve_text_bytes
from fastnb.kernels.mime.parameters import get_parameter, read_first_token
from fastnb.kernels.mime.transfer_encodings import (
    decode_base64,
    decode_quoted_printable,
    join_flowed_lines,
)
from fastnb.kernels.text.charsets import (
    UTF_8,
    can_read_as_utf8,
    convert_to_utf8,
    detect_charset,
    is_wide_charset,
    look_up_charset,
)
from fastnb.kernels.text.hashing import ABSENT, build_lookup_table, look_up_name, lowercase_name
from fastnb.kernels.text.links import add_text
from fastnb.kernels.text.scan import (
    BACKSLASH,
    CASE_BIT,
    COLON,
    DOT,
    LF,
    QUOTE,
    SEMICOLON,
    SLASH,
    append_bytes,
    find_byte,
    find_last_byte,
    find_next_line,
    get_byte,
    get_newline_length,
    is_blank,
    peek_lowercase,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.kernels.text.words import add_name_token
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import pack_bytes
from fastnb.runtime.lang.jit import inline, kernel

PLAIN, HTML, _CALENDAR, MULTIPART, DIGEST, ALTERNATIVES, MESSAGE, _BINARY = range(8)
UNENCODED, _BASE64, _QUOTED_PRINTABLE = ABSENT, 0, 1

_MEDIA_TYPES = build_lookup_table(
    {
        b"text": PLAIN,
        b"multipart": MULTIPART,
        b"message": PLAIN,
        b"text/html": HTML,
        b"text/x-amp-html": HTML,
        b"application/xhtml+xml": HTML,
        b"text/calendar": _CALENDAR,
        b"text/x-vcalendar": _CALENDAR,
        b"application/ics": _CALENDAR,
        b"multipart/digest": DIGEST,
        b"multipart/alternative": ALTERNATIVES,
        b"message/rfc822": MESSAGE,
        b"message/global": MESSAGE,
        b"text/rfc822-headers": MESSAGE,
    }
)
# An attachment is opened according to its file extension, whatever its Content-Type.
_EXTENSIONS = build_lookup_table(
    dict.fromkeys(b".html .htm .shtml .shtm .xhtml .xht".split(), HTML)
    | dict.fromkeys(b".eml .mht .mhtml".split(), MESSAGE)
    | dict.fromkeys(b".ics .vcs".split(), _CALENDAR)
)
_ENCODINGS = build_lookup_table({b"base64": _BASE64, b"quoted-printable": _QUOTED_PRINTABLE})
_CHARSET, _DELSP, _FORMAT = pack_bytes(b"charset"), pack_bytes(b"delsp"), pack_bytes(b"format")
_FILENAME = pack_bytes(b"filename")
_NAME = pack_bytes(b"name")
_ATTACHMENT_DISPOSITION = pack_bytes(b"attachme")
_FLOWED, _YES, _UTF = pack_bytes(b"flowed"), pack_bytes(b"yes"), pack_bytes(b"utf")
_MAX_EXTENSION_BYTES = 8  # a longer suffix is treated as part of the file name
_MAX_LINE_BYTES = 1000  # RFC 5322

_TEXT_PROPERTY, _HTML_PROPERTY = 0, 1
# The other iCalendar properties are dates, identifiers and settings.
_VISIBLE_PROPERTIES = build_lookup_table(
    dict.fromkeys(
        b"summary description location comment contact url attach".split(), _TEXT_PROPERTY
    )
    | {b"x-alt-desc": _HTML_PROPERTY}
)
_BEGIN_VCALENDAR, _LOWER_N = pack_bytes(b"begin:vc"), ord("n")
_BYTE_ORDER_MARK = pack_bytes(b"\xef\xbb\xbf") | 0x202020  # as `peek_lowercase` returns it
_MAX_ATTACH_BYTES = 4096  # a longer ATTACH value is a base64 file, not a URL
_ATTACH_PROPERTY = pack_bytes(b"attach")


@kernel
def _is_icalendar(text: Bytes) -> bool:
    """Return whether `text` starts as an iCalendar object. Otherwise clients display it as text."""
    start = 3 * (peek_lowercase(text, 0, 3) == _BYTE_ORDER_MARK)
    return peek_lowercase(text, skip_whitespace(text, start), 8) == _BEGIN_VCALENDAR


@kernel
def _unfold_lines(text: Bytes, output: Bytes) -> Bytes:
    """Join each line that starts with a space or tab to the previous line, even inside a word."""
    start = end = 0
    while start < len(text):
        stop = find_byte(text, start, LF)
        line = text[start : stop - (stop > start and get_newline_length(text, stop - 1) == 2)]
        end, is_folded = append_bytes(output, end, line), is_blank(get_byte(text, stop + 1))
        output[end] = LF
        end += not is_folded
        start = stop + 1 + is_folded
    return output[:end]


@inline
def _split_property(line: Bytes) -> tuple[Bytes, Bytes]:
    """Return the property name and value of `line`. The value follows the first unquoted colon."""
    end, is_quoted = 0, False
    while end < len(line) and (is_quoted or line[end] != COLON):
        is_quoted ^= line[end] == QUOTE
        end += 1
    return line[: min(find_byte(line[:end], 0, SEMICOLON), end)], line[min(end + 1, len(line)) :]


@kernel
def _unescape_property(value: Bytes, output: Bytes, end: int) -> int:
    offset = 0
    while offset < len(value):
        is_escaped = value[offset] == BACKSLASH and offset + 1 < len(value)
        byte = value[offset + is_escaped]
        output[end] = LF if is_escaped and byte | CASE_BIT == _LOWER_N else byte
        offset += 1 + is_escaped
        end += 1
    return end


@kernel
def _tokenise_icalendar(parser: ParserState, text: Bytes) -> None:
    """Add the words and links of the visible properties. `text` may be in `parser.utf8_text`."""
    lines, output = _unfold_lines(text, parser.visible_text), parser.utf8_text
    offset = end = 0
    html_value = lines[:0]
    while offset < len(lines):
        name, value = _split_property(lines[offset : find_next_line(lines, offset)])
        offset = find_next_line(lines, offset)
        kind = look_up_name(_VISIBLE_PROPERTIES, lowercase_name(parser, name))
        if kind == _HTML_PROPERTY:
            html_value = value
        elif kind != ABSENT and (
            peek_lowercase(name, 0, 8) != _ATTACH_PROPERTY or len(value) < _MAX_ATTACH_BYTES
        ):
            end = _unescape_property(value, output, end)
    add_text(parser, output[:end])
    if len(html_value):
        html_text = output[: _unescape_property(html_value, output, 0)]
        add_text(parser, extract_visible_text(parser, html_text))


@inline
def _get_declared_media(parser: ParserState, default_media: int) -> int:
    """Return the media kind from Content-Type. An invalid type means `PLAIN` (RFC 2045)."""
    name = lowercase_name(parser, read_first_token(parser.part.content_type))
    if not len(name):
        return default_media
    slash = find_byte(name, 0, SLASH)
    media = look_up_name(_MEDIA_TYPES, name)
    if media < 0:
        media = look_up_name(_MEDIA_TYPES, name[:slash])
    return media if media >= 0 else _BINARY if slash < len(name) else PLAIN


@kernel
def _get_file_extension(parser: ParserState) -> Bytes:
    name = get_parameter(parser, parser.part.disposition, _FILENAME)
    if not len(name):
        name = get_parameter(parser, parser.part.content_type, _NAME)
    name = strip_whitespace(decode_field(parser, name))
    dot = find_last_byte(name, DOT)
    return name[dot:] if dot >= 0 and 1 < len(name) - dot <= 1 + _MAX_EXTENSION_BYTES else name[:0]


@kernel
def open_part(parser: ParserState, default_media: int) -> int:
    """Return the current part's media kind. Add an attachment's type and extension as tokens."""
    media, part = _get_declared_media(parser, default_media), parser.part
    if media != _BINARY and (media >= MULTIPART or not len(part.disposition)):
        return media
    extension = _get_file_extension(parser)
    extension_media = look_up_name(_EXTENSIONS, lowercase_name(parser, extension))
    if len(extension):
        add_name_token(parser, extension, ATTACHMENT)
    if media == _BINARY:
        add_name_token(parser, read_first_token(part.content_type), ATTACHMENT)
    # Inline text is displayed according to its Content-Type, not its extension.
    is_file = (
        media == _BINARY
        or peek_lowercase(read_first_token(part.disposition), 0, 8) == _ATTACHMENT_DISPOSITION
    )
    return extension_media if is_file and extension_media != ABSENT else media


@kernel
def get_transfer_encoding(parser: ParserState) -> int:
    """Return the current part's transfer encoding: `UNENCODED` for 7bit, 8bit or an unknown one."""
    return look_up_name(_ENCODINGS, lowercase_name(parser, read_first_token(parser.part.encoding)))


@kernel
def _decode_transfer_encoding(body: Bytes, encoding: int, output: Bytes) -> int:
    if encoding == _BASE64:
        return decode_base64(body, output)
    if encoding == _QUOTED_PRINTABLE:
        return decode_quoted_printable(body, output)
    return append_bytes(output, 0, body)


@kernel
def decode_body(parser: ParserState, body: Bytes) -> Bytes:
    """Decode the transfer encoding of `body`. If it exceeds its quota, omit the middle."""
    quota = reserve_text_bytes(parser, len(body))
    encoding = get_transfer_encoding(parser)
    output = parser.decoded_text
    if quota == len(body):
        if encoding == UNENCODED:
            return body
        return output[: _decode_transfer_encoding(body, encoding, output)]
    end = _decode_transfer_encoding(body[: quota // 2], encoding, output)
    start = len(body) - quota // 2
    # Base64 groups are aligned at the start of a line or, without lines, at a multiple of 4 bytes.
    line_start = find_next_line(body[: start + _MAX_LINE_BYTES], start)
    if encoding == _BASE64:
        has_line = line_start < min(start + _MAX_LINE_BYTES, len(body))
        start = line_start if has_line else min(start + 3 & ~3, len(body))
    return output[: end + _decode_transfer_encoding(body[start:], encoding, output[end:])]


@kernel
def _is_flowed_delsp(parser: ParserState) -> bool:
    """Return whether the part has format=flowed and delsp=yes, so lines may break inside words."""
    field = parser.part.content_type
    if peek_lowercase(get_parameter(parser, field, _DELSP), 0, 8) != _YES:
        return False
    return peek_lowercase(get_parameter(parser, field, _FORMAT), 0, 8) == _FLOWED


@kernel
def _detect_part_charset(parser: ParserState, text: Bytes, media: int) -> int:
    """Return the charset from the byte order mark, else Content-Type, else an HTML meta tag."""
    label = get_parameter(parser, parser.part.content_type, _CHARSET)
    charset = look_up_charset(parser, label)
    if media == HTML and charset == UTF_8 and peek_lowercase(strip_whitespace(label), 0, 3) != _UTF:
        charset = look_up_charset(parser, find_meta_charset(parser, text))
        charset = UTF_8 if is_wide_charset(charset) else charset
    return detect_charset(text, charset)


@kernel
def tokenise_part(parser: ParserState, body: Bytes, media: int) -> None:
    """Add the tokens of `body`, which belongs to a leaf part of the kind `media`."""
    if media == _BINARY:
        return
    text = decode_body(parser, body)
    charset = _detect_part_charset(parser, text, media)
    if not can_read_as_utf8(text, charset):
        text = parser.utf8_text[: convert_to_utf8(parser, text, charset, parser.utf8_text)]
    if media == _CALENDAR and _is_icalendar(text):
        _tokenise_icalendar(parser, text)
        return
    if media == HTML:
        text = extract_visible_text(parser, text)
    elif _is_flowed_delsp(parser):
        text = parser.visible_text[: join_flowed_lines(text, parser.visible_text)]
    add_text(parser, text)
