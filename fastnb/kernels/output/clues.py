"""Explain a traced message: list its seen tokens' evidence, and format tokens' texts and zones."""

from fastnb.kernels.abi.constants import (
    ALTERNATIVE,
    ATTACHMENT,
    BODY,
    FORM,
    HEADER,
    LINK,
    MARKUP,
    MIN_SEEN_COUNT,
    NAME_MARK,
    PAIR_BIT,
    SUBJECT,
    TRACE_END,
    TRACE_FIELD,
    TRAIT,
    TRAIT_MASK,
    ZONE_MASK,
)
from fastnb.kernels.abi.model_state import ClueBuffers, ModelState, WorkspaceState
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.counts.decay import decay_counts
from fastnb.kernels.rules.dispatch import classify_keys, compute_contribution
from fastnb.kernels.text.scan import COLON, SPACE, append_bytes, find_byte
from fastnb.runtime.buffers import Bytes, Ints
from fastnb.runtime.lang.bits import find_lowest_bit
from fastnb.runtime.lang.byte_vectors import BLOCK, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

_TRAIT_ZONE, _FIELD_ZONE = ZONE_MASK + 1, ZONE_MASK + 2
_NAME_BY_ZONE = {
    ALTERNATIVE: b"alternative",
    BODY: b"body",
    HEADER: b"header",
    SUBJECT: b"header",
    MARKUP: b"markup",
    LINK: b"link",
    ATTACHMENT: b"attachment",
    FORM: b"form",
    _TRAIT_ZONE: b"trait",
    _FIELD_ZONE: b"field",
}
_NAME_BYTES = 16  # each name, padded with NULs
_ZONE_NAMES = make_constant(
    Bytes,
    b"".join(_NAME_BY_ZONE[zone].ljust(_NAME_BYTES, b"\0") for zone in range(len(_NAME_BY_ZONE))),
)


@kernel
def list_clues(workspace: WorkspaceState, model: ModelState, clues: ClueBuffers) -> int:
    """Fill `clues` with the counted keys that `model` has seen, in order. Return their number."""
    scoring, keys = workspace.scoring, workspace.parser.keys[: workspace.parser.key_count]
    classify_keys(model, scoring, keys)
    clue_count = position = 0
    for index in range(scoring.match_count):
        while keys[position] != scoring.keys[index]:
            position += 1
        ham_count, spam_count = decay_counts(model, scoring.counts[index])
        clues.positions[clue_count] = position
        clues.ham_counts[clue_count], clues.spam_counts[clue_count] = ham_count, spam_count
        clues.log_odds[clue_count] = compute_contribution(model, scoring, index)
        clue_count += ham_count + spam_count >= MIN_SEEN_COUNT
        position += 1
    return clue_count


@inline
def _read_trace_entry(trace: Bytes, start: int) -> Bytes:
    end = start
    while not match_range(trace, end, TRACE_END, TRACE_FIELD):
        end += BLOCK
    return trace[start : end + find_lowest_bit(match_range(trace, end, TRACE_END, TRACE_FIELD))]


@inline
def _write_terminated(out: Bytes, end: int, text: Bytes, terminator: int) -> int:
    end = append_bytes(out, end, text)
    out[end] = terminator
    return end + 1


@inline
def _write_zone(out: Bytes, end: int, key: int, field_name: Bytes) -> int:
    """Write the name of the zone of `key`, and `field_name` if the key came from that field."""
    zone = _TRAIT_ZONE if key & TRAIT_MASK == TRAIT else key & ZONE_MASK
    in_field = len(field_name) > 0 and (zone == HEADER or zone == SUBJECT or zone == FORM)
    # NAME_MARK identifies a record's field, since header field names are ASCII.
    if len(field_name) and field_name[0] == NAME_MARK and zone != _TRAIT_ZONE:
        zone, field_name, in_field = zone if zone == MARKUP else _FIELD_ZONE, field_name[1:], True
    zone_name = _ZONE_NAMES[zone * _NAME_BYTES :]
    end = _write_terminated(
        out, end, zone_name[: find_byte(zone_name, 0, 0)], COLON if in_field else 0
    )
    return _write_terminated(out, end, field_name, 0) if in_field else end


@kernel
def format_tokens(parser: ParserState, positions: Ints, out: Bytes) -> int:
    """Write the text and zone of the keys at the ascending `positions`, each NUL-terminated.

    The trace has an entry for each key except pairs, whose keys follow their second word's.
    """
    trace = parser.trace
    word = previous_word = field_name = trace[:0]
    offset = end = position = 0
    for index in range(len(positions)):
        while position <= positions[index]:
            if not parser.keys[position] & PAIR_BIT:
                previous_word, word = word, _read_trace_entry(trace, offset)
                while trace[offset + len(word)] == TRACE_FIELD:
                    offset += len(word) + 1
                    field_name, word = word, _read_trace_entry(trace, offset)
                offset += len(word) + 1
            position += 1
        key = parser.keys[position - 1]
        if key & PAIR_BIT:
            end = _write_terminated(out, end, previous_word, SPACE)
        end = _write_zone(out, _write_terminated(out, end, word, 0), key, field_name)
    return end
