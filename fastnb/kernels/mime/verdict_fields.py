"""Detect and remove other filters' verdicts in a header: they leak the label, and can be forged.

No list of field names is complete, so an unknown field is also checked by its value.
"""

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime.fields import (
    IGNORED,
    UNKNOWN,
    VERDICT_FRAGMENTS,
    build_fragment_table,
    find_fragment,
)
from fastnb.kernels.text.hashing import build_lookup_table, hash_16_bytes, look_up_hash
from fastnb.kernels.text.scan import (
    BANG,
    CLOSE_BRACE,
    CLOSE_PAREN,
    CLOSE_SQUARE,
    COLON,
    DASH,
    EQUALS,
    LESS,
    LOWER_A,
    LOWER_Z,
    OPEN_BRACE,
    OPEN_PAREN,
    OPEN_SQUARE,
    PLUS,
    QUESTION,
    QUOTE,
    SEMICOLON,
    SPACE,
    STAR,
    UPPER_A,
    UPPER_Z,
    append_bytes,
    find_byte,
    get_byte,
    peek_lowercase,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    find_lowest_bit,
    make_mask,
    pack_bytes,
    shift_right,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, match_range
from fastnb.runtime.lang.jit import inline, kernel

# The verdict kind of a word: a spam tag in a subject, or any other result of a filter. Ham results
# count too, or the absence of a field would leak the label. Only the first 8 bytes are compared.
_NO_VERDICT, _VERDICT, _SPAM_TAG = range(3)
_SPAM_TAG_WORDS = """spam junk phishing phish virus bulk spamverdacht pourriel indésirable
    спам СПАМ Спам 迷惑メール 垃圾邮件"""
_VERDICT_WORDS = """ham nonspam notspam nospam clean legit legitimate good bad neutral unsure
    innocent suspect suspected suspicious malware malicious infected scam graymail greymail
    quarantine"""
_VERDICT_TABLE = build_lookup_table(
    {
        bytes(byte | 0x20 for byte in word.encode()[:8]): kind
        for kind, words in ((_VERDICT, _VERDICT_WORDS), (_SPAM_TAG, _SPAM_TAG_WORDS))
        for word in words.split()
    }
)
_FRAGMENT_TABLE = build_fragment_table(VERDICT_FRAGMENTS)
_MAX_SCANNED_BYTES = 3 * BLOCK  # slightly more than the longest unknown field that gives words
_MAX_TAG_BYTES = 48  # fits a verdict with a score; longer bracketed text is part of the subject
_MAX_PREFIX_BYTES = 20  # as in "Suspected spam:"
_EXPERIMENTAL_PREFIX = pack_bytes(b"x-")


@kernel
def _find_verdict_kind(text: Bytes) -> int:
    """Return the highest verdict kind of any word in `text`."""
    max_kind = offset = 0
    while offset < len(text):
        letters = match_range(text, offset, LOWER_A, LOWER_Z)
        letters |= match_range(text, offset, UPPER_A, UPPER_Z)
        letters = (letters | match_range(text, offset, 0x80, 0xFF)) & make_mask(len(text) - offset)
        starts, step = letters & ~(letters << 1), BLOCK
        while starts:
            start, starts = find_lowest_bit(starts), clear_lowest_bit(starts)
            length = find_lowest_bit(~shift_right(letters, start))
            if start and start + length == BLOCK:  # the word may continue in the next block
                step = start
                break
            word_hash = hash_16_bytes(peek_lowercase(text, offset + start, length), 0, 0)
            max_kind = max(max_kind, look_up_hash(_VERDICT_TABLE, word_hash))
        offset += step
    return max_kind


@inline
def is_verdict_field(name: Bytes, kind: int, value: Bytes) -> bool:
    """Return whether `kind` is `UNKNOWN` and `name` or `value` indicates a filter's verdict."""
    if kind != UNKNOWN:
        return False
    if find_fragment(_FRAGMENT_TABLE, name, UNKNOWN) == IGNORED:
        return True
    return _find_verdict_kind(value[:_MAX_SCANNED_BYTES]) != _NO_VERDICT


@inline
def _get_closing_delimiter(opener: int, is_prefix: bool) -> int:
    """Return the byte that closes a tag opened by `opener`, or 0.

    Most delimiters count only if `is_prefix`, because later in a subject they are punctuation.
    """
    if opener == OPEN_SQUARE or opener == OPEN_BRACE:
        return opener + 2  # in ASCII, "]" is "[" + 2 and "}" is "{" + 2
    if opener == STAR:
        return STAR
    if not is_prefix:
        return 0
    if opener == OPEN_PAREN or opener == LESS:
        return CLOSE_PAREN if opener == OPEN_PAREN else opener + 2
    is_symmetric = opener == PLUS or opener == BANG or opener == QUESTION or opener == DASH
    return opener if is_symmetric else 0


@kernel
def _find_tag_end(subject: Bytes, start: int, is_prefix: bool) -> int:
    """Return the end of the verdict tag at `start`, or `start` if there is none."""
    opener = subject[start]
    closer, offset = _get_closing_delimiter(opener, is_prefix), start
    while closer and get_byte(subject, offset) == opener:
        offset += 1
    if not closer and not is_prefix:
        return start
    window = subject[: offset + (_MAX_TAG_BYTES if closer else _MAX_PREFIX_BYTES)]
    end = find_byte(window, offset, closer or COLON)
    if not closer:  # a prefix such as "SPAM:" cannot contain another tag
        for offset in range(start, end):
            end = len(window) if _get_closing_delimiter(subject[offset], False) else end
    if end == len(window) or _find_verdict_kind(subject[start:end]) != _SPAM_TAG:
        return start
    while get_byte(subject, end) == (closer or COLON):
        end += 1
    return end


@kernel
def remove_verdict_tags(parser: ParserState, subject: Bytes) -> Bytes:
    """Return `subject` without tags like [SPAM], ***SPAM***, {Spam?} and SPAM:, even after "Re:".

    If it has any, the result is in `parser.field_buffer`, which may also hold `subject`.
    """
    if _find_verdict_kind(subject) != _SPAM_TAG:
        return subject
    output, offset, end, is_prefix = parser.field_buffer, 0, 0, True
    while offset < len(subject):
        byte = subject[offset]
        is_repeat = offset > 0 and byte == subject[offset - 1] and not is_prefix
        tag_end = (
            offset if byte <= SPACE or is_repeat else _find_tag_end(subject, offset, is_prefix)
        )
        if tag_end > offset:
            byte, offset, is_prefix = SPACE, tag_end, True
        else:
            offset += 1
            is_closer = byte == COLON or byte == CLOSE_SQUARE or byte == CLOSE_BRACE
            is_prefix = is_closer or byte == CLOSE_PAREN or (is_prefix and byte <= SPACE)
        output[end] = byte
        end += 1
    return output[:end]


@inline
def _find_clause_end(value: Bytes, offset: int) -> int:
    """Return the offset of the next semicolon outside comments and quoted strings."""
    depth, is_quoted = 0, False
    while offset < len(value) and (value[offset] != SEMICOLON or depth > 0 or is_quoted):
        byte = value[offset]
        is_quoted ^= byte == QUOTE and depth == 0
        depth += 0 if is_quoted else (byte == OPEN_PAREN) - (byte == CLOSE_PAREN and depth > 0)
        offset += 1
    return offset


@kernel
def remove_verdict_methods(parser: ParserState, value: Bytes) -> Bytes:
    """Return an Authentication-Results `value` without vendor methods, like Fastmail's `x-vs`."""
    output, offset, end = parser.parameter_buffer, 0, 0
    while offset < len(value):
        clause = value[skip_whitespace(value, offset) : _find_clause_end(value, offset) + 1]
        offset = skip_whitespace(value, offset) + len(clause)
        method = strip_whitespace(clause[: find_byte(clause, 0, EQUALS)])
        is_vendor_method = len(method) < len(clause) and (
            peek_lowercase(method, 0, 2) == _EXPERIMENTAL_PREFIX
            or _find_verdict_kind(method) == _SPAM_TAG
        )
        if not is_vendor_method:
            end = append_bytes(output, end, clause)
    return output[:end]
