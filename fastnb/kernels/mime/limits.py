"""Divide a mail's limits among its fields and parts, so that padding in one starves no other.

Each field or part may use half of the remaining budget, and always its share in proportion to its
size. A mail within the limit is therefore read in full, and at most twice the limit is ever read.
Each limit that is reached adds a token, which the model learns like any other.
"""

from fastnb.kernels.abi.constants import (
    FORM,
    MAX_HEADER_BYTES,
    MAX_PARTS,
    MAX_TEXT_BYTES,
    MAX_TOKENS,
    TRACE_FIELD,
)
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime.fields import UNKNOWN, WORDS
from fastnb.kernels.text.scan import strip_whitespace
from fastnb.kernels.text.words import add_name_token, append_trace
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_LIMITS = ("size", "text", "header", "field", "parts", "depth", "tokens")
SIZE, TEXT, HEADER, FIELD, PARTS, DEPTH, _TOKENS = (1 << bit for bit in range(len(_LIMITS)))
_LIMIT_COUNT, _NAME_BYTES = len(_LIMITS), 16
_LIMIT_TOKENS = make_constant(
    Bytes, b"".join(f"#limit-{name}".encode().ljust(_NAME_BYTES) for name in _LIMITS)
)
_MAX_KEYS = MAX_TOKENS - _LIMIT_COUNT
# This much of a field is read even after its budget is exhausted. Any legitimate value fits.
_MIN_FIELD_BYTES = 256
# `seen_field_mask` has one bit for each kind above `WORDS`. Fields of the other kinds share the
# remaining bits, by the hash of their names.
_KIND_BITS, _SHARED_BITS = 16, 47


@inline
def reset_budget(parser: ParserState, mail_bytes: int) -> None:
    """Reset `parser.budget` for a mail of length `mail_bytes`."""
    budget = parser.budget
    budget.mail_bytes = max(mail_bytes, 1)
    budget.text_bytes = MAX_TEXT_BYTES
    budget.remaining_parts = 2 * MAX_PARTS
    budget.known_field_bytes = budget.unknown_field_bytes = MAX_HEADER_BYTES
    budget.part_field_bytes = MAX_HEADER_BYTES
    budget.seen_field_mask = budget.limit_mask = 0
    parser.key_limit = _MAX_KEYS


@inline
def truncate_text(parser: ParserState, text: Bytes, max_length: int, limit_bit: int) -> Bytes:
    """Return `text[:max_length]`, and set `limit_bit` in `limit_mask` if `text` is longer."""
    parser.budget.limit_mask |= limit_bit * (len(text) > max_length)
    return text[:max_length]


@inline
def reserve_text_bytes(parser: ParserState, length: int) -> int:
    """Reserve budget for a text part of `length` bytes, and return how many may be read."""
    budget = parser.budget
    quota = min(length, max(budget.text_bytes // 2, length * MAX_TEXT_BYTES // budget.mail_bytes))
    budget.text_bytes -= min(quota, budget.text_bytes // 2)
    budget.limit_mask |= TEXT * (quota < length)
    return quota


@inline
def begin_key_quota(parser: ParserState, remaining_bytes: int) -> None:
    """Set `parser.key_limit` for a part, reserving keys for the `remaining_bytes` after it."""
    free_count = _MAX_KEYS - parser.key_count
    proportional_count = _MAX_KEYS // 2 * remaining_bytes // parser.budget.mail_bytes
    reserved_count = max(free_count // 2, proportional_count) * (remaining_bytes > 0)
    parser.key_limit = _MAX_KEYS - min(reserved_count, free_count)


@inline
def end_key_quota(parser: ParserState) -> None:
    """Record whether the part reached `parser.key_limit`. A word and its pair need two keys."""
    parser.budget.limit_mask |= _TOKENS * (parser.key_count + 2 >= parser.key_limit)
    parser.key_limit = _MAX_KEYS


@inline
def try_reserve_field(parser: ParserState, kind: int, name_hash: int, size: int) -> bool:
    """Reserve `size` bytes for a field, and return whether it may give tokens.

    The first occurrence of a known field is accepted even if the budget is exhausted.
    """
    budget = parser.budget
    if kind == UNKNOWN:
        budget.unknown_field_bytes -= size
        is_accepted = budget.unknown_field_bytes >= 0
    else:
        bit = 1 << (kind if kind > WORDS else _KIND_BITS + (name_hash & 0xFFFF) % _SHARED_BITS)
        budget.known_field_bytes -= size
        is_first = not budget.seen_field_mask & bit and (kind > WORDS or size <= _MIN_FIELD_BYTES)
        is_accepted = budget.known_field_bytes >= 0 or is_first
        budget.seen_field_mask |= bit
    budget.limit_mask |= HEADER * (not is_accepted)
    return is_accepted


@inline
def truncate_part_field(parser: ParserState, value: Bytes) -> Bytes:
    """Truncate `value`, of a field that describes a part, to its share of `part_field_bytes`."""
    budget = parser.budget
    value = truncate_text(
        parser, value, max(budget.part_field_bytes // 2, _MIN_FIELD_BYTES), HEADER
    )
    budget.part_field_bytes = max(budget.part_field_bytes - len(value), 0)
    return value


@inline
def compute_min_part_bytes(parser: ParserState, remaining_bytes: int) -> int:
    """Return the size below which a part is skipped.

    It is 0 for the first `MAX_PARTS` parts. After that, `remaining_parts` must cover the
    `remaining_bytes` of the mail.
    """
    budget = parser.budget
    if budget.remaining_parts > MAX_PARTS:
        return 0
    budget.limit_mask |= PARTS
    return remaining_bytes // max(budget.remaining_parts, 1)


@kernel
def add_limit_tokens(parser: ParserState) -> None:
    """Add a token for each limit that the mail reached."""
    parser.key_limit = MAX_TOKENS
    if parser.budget.limit_mask and parser.is_tracing:
        append_trace(parser, _LIMIT_TOKENS[:0], TRACE_FIELD)
    for bit in range(_LIMIT_COUNT):
        if parser.budget.limit_mask >> bit & 1:
            add_name_token(
                parser, strip_whitespace(_LIMIT_TOKENS[bit * _NAME_BYTES :][:_NAME_BYTES]), FORM
            )
