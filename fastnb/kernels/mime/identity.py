"""Compute a mail's identity: a 128-bit hash of the content that storage and filtering preserve.

The hash excludes the envelope, a report wrapper, verdict and state fields, verdict tags in the
subject, carriage returns, the quoting of "From " lines, and trailing whitespace.

Stored ledgers hold these hashes, so they must not change. Tokeniser 1 excluded less, so some mail
also has a legacy identity, which is its key in the ledger of a tokeniser 1 model.
"""

from fastnb.kernels.abi.constants import MAX_FIELD_BYTES, MAX_MESSAGE_BYTES
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime.fields import (
    FROM_SPACE,
    IGNORED,
    SUBJECT_FIELD,
    find_header_start,
    get_field_kind,
    read_next_field,
)
from fastnb.kernels.mime.verdict_fields import is_verdict_field, remove_verdict_tags
from fastnb.kernels.text.hashing import (
    ABSENT,
    HASH_STEP,
    build_lookup_table,
    hash_16_bytes,
    load_16_bytes,
    look_up_name,
    lowercase_name,
)
from fastnb.kernels.text.scan import (
    CLOSE_PAREN,
    CR,
    GREATER,
    OPEN_BRACE,
    OPEN_PAREN,
    OPEN_SQUARE,
    SPACE,
    STAR,
    append_block_except,
    get_byte,
    is_letter,
    peek_bytes,
    peek_lowercase,
    skip_whitespace,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import (
    clear_lowest_bit,
    count_bits,
    find_lowest_bit,
    make_mask,
    pack_bytes,
)
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel

_CHUNK_BYTES = 8192  # a multiple of `2 * HASH_STEP`
# Subject tags as tokeniser 1 recognises them. Legacy identities depend on these values.
_SPAM_COLON = pack_bytes(b"spam:")
_MAX_TAG_BYTES = 48  # fits a verdict with a score
_VERDICT_WORDS = build_lookup_table(
    dict.fromkeys((b"spam", b"junk", b"phishing", b"virus", b"bulk"), 1)
)


@kernel
def _has_verdict_word(parser: ParserState, tag: Bytes) -> bool:
    start = 0
    for offset in range(len(tag) + 1):
        if not is_letter(get_byte(tag, offset)):
            if look_up_name(_VERDICT_WORDS, lowercase_name(parser, tag[start:offset])) != ABSENT:
                return True
            start = offset + 1
    return False


@kernel
def _skip_leading_tags(parser: ParserState, subject: Bytes) -> Bytes:
    """Strip leading [SPAM], ***SPAM***, {Spam?} and SPAM: from `subject`, as tokeniser 1 does."""
    while True:
        subject = subject[skip_whitespace(subject, 0) :]
        opener, end = get_byte(subject, 0), 0
        if opener == OPEN_SQUARE or opener == OPEN_BRACE or opener == OPEN_PAREN or opener == STAR:
            # In ASCII, "]" is "[" + 2 and "}" is "{" + 2.
            closer = CLOSE_PAREN if opener == OPEN_PAREN else STAR if opener == STAR else opener + 2
            while get_byte(subject, end) == opener:
                end += 1
            while end < min(len(subject), _MAX_TAG_BYTES) and subject[end] != closer:
                end += 1
            if get_byte(subject, end) != closer or not _has_verdict_word(parser, subject[:end]):
                return subject
            while get_byte(subject, end) == closer:
                end += 1
        elif peek_lowercase(subject, 0, 5) == _SPAM_COLON:
            end = 5
        else:
            return subject
        subject = subject[end:]


@inline
def _absorb_bytes(text: Bytes, hash_a: int, hash_b: int) -> tuple[int, int]:
    """Mix `text` into both hash words. They take alternate steps, so the multiplies overlap."""
    for offset in range(0, len(text), 2 * HASH_STEP):
        low, high = load_16_bytes(text, offset, min(len(text) - offset, HASH_STEP))
        step_hash = hash_16_bytes(low, high, hash_a)
        low, high = load_16_bytes(
            text, offset + HASH_STEP, max(min(len(text) - offset - HASH_STEP, HASH_STEP), 0)
        )
        hash_a, hash_b = hash_16_bytes(low, high, hash_b) ^ hash_a, step_hash ^ hash_b
    return hash_a, hash_b


@inline
def _skip_quote_markers(text: Bytes, offset: int) -> int:
    while get_byte(text, offset) == GREATER:
        offset += 1
    return offset


@inline
def _scan_quote_markers(body: Bytes, offset: int, stop: int) -> tuple[int, int]:
    """Scan the block at `offset` for runs of ">". A run is reduced to one, or none before "From ".

    Return the mask of bytes to drop, and the XOR of the lengths of the retained runs that start in
    the block.
    """
    markers = match_byte(body, offset, GREATER) & make_mask(stop - offset)
    starts = markers & ~(markers << 1 | (offset > 0 and body[offset - 1] == GREATER))
    # Only a run of several markers, or one before an "F", needs the scalar loop.
    scalar_mask = starts & (
        match_byte(body, offset + 1, GREATER) | match_byte(body, offset + 1, FROM_SPACE)
    )
    drop_mask, length_xor = markers & ~starts, count_bits(starts & ~scalar_mask) & 1
    while scalar_mask:
        bit, scalar_mask = find_lowest_bit(scalar_mask), clear_lowest_bit(scalar_mask)
        end = _skip_quote_markers(body, offset + bit)
        if peek_bytes(body, end, 5) == FROM_SPACE:
            drop_mask |= 1 << bit
        else:
            length_xor ^= end - offset - bit
    return drop_mask, length_xor


@kernel
def _absorb_text(
    parser: ParserState, text: Bytes, is_field: bool, hash_a: int, hash_b: int
) -> tuple[int, int]:
    """Normalise `text` in chunks, and mix it into both hash words.

    If `is_field`, all whitespace is dropped, because mail software refolds fields.
    """
    output = parser.decoded_text
    start = end = 0
    while start < len(text):
        prefix = text[: start + _CHUNK_BYTES - end]
        for offset in range(start, len(prefix), BLOCK):
            if is_field:
                drop_mask = match_range(text, offset, 0, SPACE)
            else:
                drop_mask, length_xor = _scan_quote_markers(text, offset, len(prefix))
                drop_mask |= match_byte(text, offset, CR)
                hash_a ^= length_xor
            end = append_block_except(output, end, prefix, offset, drop_mask)
        start = len(prefix)
        if end < _CHUNK_BYTES:
            continue
        # Stored identities require that a chunk filled by the body's trailing ">" is the last one.
        if not is_field and _skip_quote_markers(text, start - 1) == len(text):
            break
        hash_a, hash_b = _absorb_bytes(output[:end], hash_a, hash_b)
        end = 0
    return _absorb_bytes(output[:end], hash_a ^ end, hash_b)


@kernel
def _hash_mail(parser: ParserState, mail: Bytes, is_legacy: bool) -> tuple[int, int, bool]:
    """Return the two hash words, and whether they exclude anything that tokeniser 1 includes."""
    offset = start = find_header_start(mail)
    hash_a, hash_b, is_different = 1, 2, False
    while True:
        name, value, offset = read_next_field(parser, mail, offset, offset == start)
        if not len(name):
            break
        kind, name_hash = get_field_kind(name)
        if not is_legacy and is_verdict_field(name, kind, value):
            kind, is_different = IGNORED, True
        if kind == SUBJECT_FIELD:
            value = _skip_leading_tags(parser, value)
            if not is_legacy and len(value) <= MAX_FIELD_BYTES:
                legacy_length, value = len(value), remove_verdict_tags(parser, value)
                is_different |= len(value) != legacy_length
        if kind != IGNORED:
            hash_a, hash_b = _absorb_text(
                parser, value, True, hash_16_bytes(name_hash, 0, hash_a), hash_b
            )
    hash_a, hash_b = _absorb_text(parser, strip_whitespace(mail[offset:]), False, hash_a, hash_b)
    return hash_a, hash_b, is_different


@kernel
def compute_identity(parser: ParserState, message: Bytes) -> tuple[int, int]:
    """Return the identity of `message` as two words. `parser` must have just tokenised it."""
    hash_a, hash_b, is_different = _hash_mail(parser, parser.mail, False)
    parser.has_legacy_identity = is_different or len(parser.mail) != len(
        message[:MAX_MESSAGE_BYTES]
    )
    return hash_a, hash_b


@kernel
def compute_legacy_identity(parser: ParserState, message: Bytes) -> tuple[int, int]:
    """Return the legacy identity, or zeros if it is the same. Call `compute_identity` first."""
    if not parser.has_legacy_identity:
        return 0, 0
    hash_a, hash_b, _ = _hash_mail(parser, message[:MAX_MESSAGE_BYTES], True)
    return hash_a, hash_b
