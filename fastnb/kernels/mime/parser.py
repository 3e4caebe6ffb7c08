"""Tokenise a mail, a plain text or a record into `parser.keys[: parser.key_count]`.

A mail's MIME tree is traversed in one pass, with the boundaries of open multiparts on a stack.
"""

from fastnb.kernels.abi.constants import MAX_MESSAGE_BYTES, MAX_TEXT_BYTES, MAX_TOKENS, RECORD, TEXT
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime import limits, multipart
from fastnb.kernels.mime.fields import find_header_start
from fastnb.kernels.mime.headers import FORWARDED, PART, TOP_LEVEL, parse_header
from fastnb.kernels.mime.multipart import NO_LEVEL, find_next_delimiter, open_multipart
from fastnb.kernels.mime.parts import (
    ALTERNATIVES,
    DIGEST,
    HTML,
    MESSAGE,
    MULTIPART,
    PLAIN,
    UNENCODED,
    decode_body,
    get_transfer_encoding,
    open_part,
    tokenise_part,
)
from fastnb.kernels.mime.report_wrapper import find_wrapped_mail
from fastnb.kernels.records.fields import add_record
from fastnb.kernels.text.links import add_text
from fastnb.kernels.text.scan import append_bytes, find_next_line
from fastnb.kernels.text.traits import MAX_TRAITS, add_traits
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import load_word, store_word
from fastnb.runtime.lang.jit import inline, kernel

_LENGTH_BYTES = 8  # the length prefix of each message in `parser.forward_queue`
_MAX_WRAPPERS = 3  # one for each relay that ran SpamAssassin


@kernel
def _queue_forwarded(parser: ParserState, body: Bytes) -> None:
    """Decode the forwarded message `body`, and queue it to be parsed after the current message."""
    message, offset = decode_body(parser, body), parser.forward_queue_end + _LENGTH_BYTES
    if offset < len(parser.forward_queue):
        # Reserve half of the free capacity for later messages.
        message = limits.truncate_text(
            parser, message, (len(parser.forward_queue) - offset) // 2, limits.TEXT
        )
        store_word(parser.forward_queue, offset - _LENGTH_BYTES, len(message))
        parser.forward_queue_end = append_bytes(parser.forward_queue, offset, message)


@kernel
def _tokenise_body(parser: ParserState, message: Bytes, start: int, end: int, media: int) -> None:
    limits.begin_key_quota(parser, len(message) - end)
    if media == HTML:
        multipart.begin_html_part(parser)
    first_key_index = parser.key_count
    tokenise_part(parser, message[start:end], media)
    limits.end_key_quota(parser)
    if media == PLAIN:
        multipart.end_plain_part(parser, first_key_index)


@inline
def _is_part_skipped(parser: ParserState, message: Bytes, start: int) -> bool:
    """Return whether the part at `start` is shorter than `limits.compute_min_part_bytes`."""
    prefix = message[: start + limits.compute_min_part_bytes(parser, len(message) - start)]
    return len(prefix) > start and find_next_delimiter(parser, prefix, start)[1] != NO_LEVEL


@kernel
def _find_next_part(
    parser: ParserState, message: Bytes, offset: int, level: int, is_closing: bool
) -> int:
    """Return the start of the next part to read after the delimiter at `offset`, or `NO_LEVEL`."""
    while level != NO_LEVEL:
        parser.depth, start = level + (not is_closing), find_next_line(message, offset)
        multipart.close_alternative(parser, parser.depth)
        if not is_closing and not _is_part_skipped(parser, message, start):
            return start
        is_epilogue = is_closing
        offset, level, is_closing = find_next_delimiter(parser, message, start)
        if (
            is_epilogue
            and parser.budget.limit_mask & limits.DEPTH
            and parser.budget.remaining_parts
        ):
            # The epilogue may hold the parts of a multipart that was replaced on the full stack.
            parser.budget.remaining_parts -= 1
            parser.part.content_type = parser.part.encoding = message[:0]
            _tokenise_body(parser, message, start, offset, PLAIN)
    return NO_LEVEL


@kernel
def _walk_mime_tree(parser: ParserState, message: Bytes, role: int, can_unwrap: bool) -> Bytes:
    """Add the tokens of `message` and return an empty span.

    If `can_unwrap` and `message` is a report wrapper, return the mail inside it instead.
    """
    offset, default_media = find_header_start(message), PLAIN
    parser.depth = 0
    multipart.close_alternative(parser, 0)
    while parser.budget.remaining_parts:
        parser.budget.remaining_parts -= 1
        offset = parse_header(parser, message, offset, role)
        media = open_part(parser, default_media)
        if not parser.budget.remaining_parts:  # only nesting can exhaust them
            parser.budget.limit_mask |= limits.PARTS
            _tokenise_body(parser, message, offset, len(message), PLAIN)
            break
        if media == MESSAGE and get_transfer_encoding(parser) == UNENCODED:
            offset += find_header_start(message[offset:])
            role, default_media = FORWARDED, PLAIN
            continue
        is_open = MULTIPART <= media <= ALTERNATIVES and open_multipart(parser, media == DIGEST)
        if is_open and media == ALTERNATIVES:
            multipart.open_alternative(parser)
        end, level, is_closing = find_next_delimiter(parser, message, offset)
        if media == MESSAGE:
            _queue_forwarded(parser, message[offset:end])
        elif not (is_open and level == parser.depth - 1 and not is_closing):
            # This includes a multipart without an opening delimiter, whose body is read as text.
            _tokenise_body(parser, message, offset, end, media)
        elif role == TOP_LEVEL and can_unwrap:
            wrapped_mail = find_wrapped_mail(parser, message, end)
            if len(wrapped_mail):
                return wrapped_mail
        offset = _find_next_part(parser, message, end, level, is_closing)
        if offset == NO_LEVEL:
            break
        role, default_media = PART, MESSAGE if parser.digest_flags[parser.depth - 1] else PLAIN
    return message[:0]


@inline
def _reset_parser(parser: ParserState, message: Bytes) -> None:
    parser.key_count = parser.trace_length = parser.forward_queue_end = 0
    summary = parser.summary
    summary.message_id = summary.sender = summary.subject = summary.date = message[:0]
    parser.mail, parser.key_limit = message, MAX_TOKENS


@kernel
def extract_token_keys(parser: ParserState, message: Bytes, kind: int) -> Ints:
    """Return the keys of `message` in order, with duplicates. `kind` is MAIL, TEXT or RECORD."""
    if kind == TEXT:
        _reset_parser(parser, message)
        parser.key_limit -= MAX_TRAITS
        add_text(parser, message[:MAX_TEXT_BYTES])
        add_traits(parser, message[:MAX_TEXT_BYTES], parser.key_count)
        return parser.keys[: parser.key_count]
    if kind == RECORD:
        _reset_parser(parser, message)
        add_record(parser, message[:MAX_MESSAGE_BYTES])
        return parser.keys[: parser.key_count]
    # A file reader may already have truncated `message`, so exactly the limit counts as truncated.
    is_truncated, message = len(message) >= MAX_MESSAGE_BYTES, message[:MAX_MESSAGE_BYTES]
    for wrapper_count in range(_MAX_WRAPPERS + 1):
        _reset_parser(parser, message)
        limits.reset_budget(parser, len(message))
        message = _walk_mime_tree(parser, message, TOP_LEVEL, wrapper_count < _MAX_WRAPPERS)
        if not len(message):
            break
    start = 0
    while start < parser.forward_queue_end:
        end = start + _LENGTH_BYTES + load_word(parser.forward_queue, start)
        _walk_mime_tree(parser, parser.forward_queue[start + _LENGTH_BYTES : end], FORWARDED, False)
        start = end
    parser.budget.limit_mask |= limits.SIZE * is_truncated
    limits.add_limit_tokens(parser)
    return parser.keys[: parser.key_count]
