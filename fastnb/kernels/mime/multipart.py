"""Maintain the stack of open multiparts, find their delimiter lines, and handle alternatives.

In a multipart/alternative with an HTML part, the plain text is not displayed, so a sender can fill
it with hammy words. Its tokens are therefore moved to the separate `ALTERNATIVE` zone.
"""

from fastnb.kernels.abi.constants import (
    ALTERNATIVE,
    MAX_BOUNDARY_BYTES,
    MAX_DEPTH,
    PAIR_BIT,
    TRAIT_MASK,
)
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.mime import limits
from fastnb.kernels.mime.parameters import get_parameter
from fastnb.kernels.text.hashing import hash_bytes
from fastnb.kernels.text.scan import (
    append_bytes,
    find_bytes,
    find_next_line,
    has_prefix,
    peek_bytes,
    strip_whitespace,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import make_mask, pack_bytes
from fastnb.runtime.lang.int_vectors import load_lanes
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.vectors import LANES

NO_LEVEL = -1
_BOUNDARY, _TWO_DASHES = pack_bytes(b"boundary"), pack_bytes(b"--")
_DELIMITER_PREFIX = pack_bytes(b"\n--")
# The values of `parser.alternatives.state`.
_NOT_ALTERNATIVE, _BEFORE_HTML, _HAS_HTML = range(3)


@kernel
def open_multipart(parser: ParserState, is_digest: bool) -> bool:
    """Push the boundary of the current part, and return whether it has a valid one.

    If the stack is full, the boundary replaces the top entry.
    """
    boundary = strip_whitespace(get_parameter(parser, parser.part.content_type, _BOUNDARY))
    if not 0 < len(boundary) <= MAX_BOUNDARY_BYTES:
        return False
    level = min(parser.depth, MAX_DEPTH - 1)
    parser.budget.limit_mask |= limits.DEPTH * (level < parser.depth)
    append_bytes(parser.boundaries, level * MAX_BOUNDARY_BYTES, boundary)
    parser.boundary_lengths[level] = len(boundary)
    parser.boundary_hashes[level] = hash_bytes(boundary, 0)
    parser.digest_flags[level], parser.depth = is_digest, level + 1
    return True


@inline
def _find_boundary_level(parser: ParserState, text: Bytes) -> int:
    """Return the level of the innermost multipart whose boundary is `text`, or `NO_LEVEL`."""
    if len(text) > MAX_BOUNDARY_BYTES:
        return NO_LEVEL
    # Compare hashes first, eight levels at a time.
    text_hash, match_mask = hash_bytes(text, 0), 0
    for start in range(0, parser.depth, LANES):
        match_mask |= (load_lanes(parser.boundary_hashes, start) == text_hash) << start
    match_mask &= make_mask(parser.depth)
    level = parser.depth - 1
    while match_mask:
        if match_mask >> level & 1:
            boundary = parser.boundaries[level * MAX_BOUNDARY_BYTES :]
            if len(text) == parser.boundary_lengths[level] and has_prefix(boundary, text):
                return level
            match_mask &= make_mask(level)
        level -= 1
    return NO_LEVEL


@kernel
def find_next_delimiter(parser: ParserState, message: Bytes, offset: int) -> tuple[int, int, bool]:
    """Find the next delimiter line from `offset`, which must be the start of a line.

    Return its offset, its multipart's level or `NO_LEVEL`, and whether it is a close delimiter.
    """
    while parser.depth and offset < len(message):
        if peek_bytes(message, offset, 2) == _TWO_DASHES:
            line = strip_whitespace(message[offset + 2 : find_next_line(message, offset)])
            level, close_level = _find_boundary_level(parser, line), NO_LEVEL
            if len(line) > 2 and peek_bytes(line, len(line) - 2, 2) == _TWO_DASHES:
                close_level = _find_boundary_level(parser, line[: len(line) - 2])
            if max(level, close_level) != NO_LEVEL:
                return offset, max(level, close_level), close_level > level
        offset = find_bytes(message, offset, _DELIMITER_PREFIX, 3) + 1
    return len(message), NO_LEVEL, False


@inline
def open_alternative(parser: ParserState) -> None:
    """Start tracking the multipart/alternative just opened, unless it is nested in another."""
    group = parser.alternatives
    if group.state == _NOT_ALTERNATIVE:
        group.state, group.depth, group.start, group.end = _BEFORE_HTML, parser.depth, 0, 0


@inline
def close_alternative(parser: ParserState, depth: int) -> None:
    """Stop tracking the multipart/alternative if it is not among the `depth` open multiparts."""
    if depth < parser.alternatives.depth:
        parser.alternatives.state = _NOT_ALTERNATIVE


@kernel
def _move_to_alternative_zone(parser: ParserState, start: int, end: int) -> None:
    """Move `parser.keys[start:end]` to the `ALTERNATIVE` zone, and remove their pair keys."""
    keys, new_end = parser.keys, start
    for index in range(start, end):
        key = keys[index]
        keys[new_end] = key & ~TRAIT_MASK | ALTERNATIVE
        new_end += not key & PAIR_BIT
    for index in range(end, parser.key_count):
        keys[new_end + index - end] = keys[index]
    parser.key_count -= end - new_end


@inline
def begin_html_part(parser: ParserState) -> None:
    """Move the keys of earlier plain alternatives to their zone, before an HTML part is read."""
    group = parser.alternatives
    if group.state == _BEFORE_HTML:
        group.state = _HAS_HTML
        _move_to_alternative_zone(parser, group.start, group.end)


@inline
def end_plain_part(parser: ParserState, start: int) -> None:
    """Move a plain alternative's keys, from index `start`, or record them until HTML follows."""
    group = parser.alternatives
    if group.state == _HAS_HTML:
        _move_to_alternative_zone(parser, start, parser.key_count)
    elif group.state == _BEFORE_HTML:
        group.start, group.end = group.start if group.end else start, parser.key_count
