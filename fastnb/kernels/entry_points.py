"""Export every kernel that Python calls. Importing this module compiles them.

The kernels that take a message through several stages are defined here.
"""

import math

from fastnb.kernels.abi.constants import (
    BOUNDS_WORDS,
    END,
    IDENTITY_WORDS,
    KIND,
    MAIL,
    MAX_ROW_BYTES,
    NO_ROWS,
    START,
)
from fastnb.kernels.abi.model_state import ModelState, RowWriter, ScoringBuffers, WorkspaceState
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.counts import decay, slots, table
from fastnb.kernels.counts.lookup import deduplicate_keys
from fastnb.kernels.mbox import splitting, status_fields
from fastnb.kernels.mime.identity import compute_identity, compute_legacy_identity
from fastnb.kernels.mime.parser import extract_token_keys
from fastnb.kernels.multiclass import postings
from fastnb.kernels.multiclass.prediction import list_class_clues, predict_keys
from fastnb.kernels.output import clues, sorted_mbox
from fastnb.kernels.output.rows import write_outcome_row, write_row
from fastnb.kernels.records import arrow
from fastnb.kernels.rules import adaptive, calibration, overlay_training, training
from fastnb.kernels.rules.dispatch import classify_keys, learn_keys, refresh_model
from fastnb.runtime.buffers import Bytes, Floats, Ints
from fastnb.runtime.lang.bits import int32
from fastnb.runtime.lang.jit import entry_point, export_kernels, inline

export_kernels(splitting.is_mbox, splitting.find_next_separator, splitting.split_mbox)
export_kernels(splitting.find_start_after_body, splitting.list_content_lengths)
export_kernels(status_fields.read_stored_state, status_fields.drop_deleted_messages)
export_kernels(arrow.init_cells, arrow.resolve_cells, arrow.compute_row_bounds, arrow.copy_rows)
export_kernels(table.has_capacity, table.add_keys, table.load_slots, table.copy_counts)
export_kernels(table.group_slots, table.find_shards)
export_kernels(slots.scale_slots, decay.sample_ranks, decay.evict_slots)
export_kernels(refresh_model, classify_keys)
export_kernels(adaptive.freeze_model, calibration.compute_probabilities)
export_kernels(training.apply_plan, training.try_apply_in_place, training.interleave_classes)
export_kernels(overlay_training.init_overlay, overlay_training.refresh_overlay)
export_kernels(postings.load_postings, postings.dump_postings, postings.gather_postings)
export_kernels(postings.scale_postings, postings.mask_token_keys, postings.compute_pool_size)
export_kernels(predict_keys, list_class_clues)
export_kernels(clues.list_clues, clues.format_tokens)
export_kernels(sorted_mbox.quote_after_envelope, sorted_mbox.gather_mbox)


@inline
def _get_message(text: Bytes, bounds: Ints, index: int) -> tuple[Bytes, int]:
    message_bounds = bounds[index * BOUNDS_WORDS :]
    return text[message_bounds[START] : message_bounds[END]], message_bounds[KIND]


@entry_point
def tokenise_message(parser: ParserState, message: Bytes, kind: int) -> int:
    """Write the keys of `message` to `parser.keys`, and return their count."""
    return len(extract_token_keys(parser, message, kind))


@entry_point
def identify_mail(parser: ParserState, mail: Bytes, identity: Ints) -> int:
    """Write the identity of the mail just parsed, then its legacy one or zeros: two words each."""
    identity[0], identity[1] = compute_identity(parser, mail)
    identity[2], identity[3] = compute_legacy_identity(parser, mail)
    return 0


@entry_point
def classify_message(
    workspace: WorkspaceState, model: ModelState, length: int32, kind: int32
) -> int:
    """Return `classify_keys` of the first `length` bytes of `workspace.message`."""
    workspace.parser.pairs = model.pairs
    keys = extract_token_keys(workspace.parser, workspace.message[:length], kind)
    return classify_keys(model, workspace.scoring, keys)


@entry_point
def learn_text(
    workspace: WorkspaceState, model: ModelState, length: int32, kind: int32, label: int32
) -> int:
    """Learn the text or record in `workspace.message` in place, with no plan or ledger entry.

    Return False, with the model unchanged, unless `can_apply_in_place` allows it.
    """
    workspace.parser.pairs = model.pairs
    keys = extract_token_keys(workspace.parser, workspace.message[:length], kind)
    if not training.can_apply_in_place(model, 1, len(keys)):
        return False
    learn_keys(model, workspace.scoring, keys, False, label, 1.0, False)
    model.has_texts = True
    return True


@entry_point
def predict_message(
    workspace: WorkspaceState, model: ModelState, length: int32, kind: int32
) -> int:
    """Return 1 + `predict_keys` of `workspace.message`, since a result of -1 signals a fault."""
    workspace.parser.pairs = model.pairs
    keys = extract_token_keys(workspace.parser, workspace.message[:length], kind)
    return 1 + predict_keys(model, workspace.scoring, keys, workspace.scoring.class_scores[:0])


@entry_point
def predict_chunk(
    workspace: WorkspaceState,
    model: ModelState,
    text: Bytes,
    bounds: Ints,
    codes: Ints,
    log_probabilities: Floats,
) -> int:
    """Run `predict_keys` on each message, with one row of `log_probabilities` for each."""
    width = len(log_probabilities) // max(len(codes), 1)
    for index in range(len(codes)):
        message, kind = _get_message(text, bounds, index)
        keys = extract_token_keys(workspace.parser, message, kind)
        out = log_probabilities[index * width :][:width]
        codes[index] = predict_keys(model, workspace.scoring, keys, out)
    return 0


@entry_point
def classify_batch(
    model: ModelState,
    scoring: ScoringBuffers,
    keys: Ints,
    offsets: Ints,
    message_indices: Ints,
    scores: Floats,
    verdicts: Bytes,
) -> int:
    """Write the score and the verdict of each tokenised message in `message_indices`."""
    for position in range(len(message_indices)):
        start, end = offsets[message_indices[position]], offsets[message_indices[position] + 1]
        verdicts[position] = classify_keys(model, scoring, keys[start:end])
        scores[position] = scoring.score
    return 0


@entry_point
def score_chunk(
    parser: ParserState,
    model: ModelState,
    scoring: ScoringBuffers,
    writer: RowWriter,
    text: Bytes,
    bounds: Ints,
    start: int,
    scores: Floats,
    verdicts: Bytes,
) -> int:
    """Score messages from index `start` while their rows fit. Return the next message's index."""
    writer.output_length = 0
    for index in range(start, len(scores)):
        if writer.output_length + MAX_ROW_BYTES > len(writer.output):
            return index
        message, kind = _get_message(text, bounds, index)
        verdict = classify_keys(model, scoring, extract_token_keys(parser, message, kind))
        scores[index], verdicts[index] = scoring.score, verdict
        if writer.style != NO_ROWS:
            write_row(parser, writer, index, scoring.score, verdict)
    return len(scores)


@entry_point
def label_chunk(
    workspace: WorkspaceState,
    model: ModelState,
    writer: RowWriter,
    text: Bytes,
    bounds: Ints,
    start: int,
    codes: Ints,
    labels: Bytes,
    label_starts: Ints,
    log_probabilities: Floats,
) -> int:
    """Act as `score_chunk` for a multiclass model. `log_probabilities` gets the best classes'."""
    writer.output_length = 0
    for index in range(start, len(codes)):
        if writer.output_length + MAX_ROW_BYTES > len(writer.output):
            return index
        message, kind = _get_message(text, bounds, index)
        keys = extract_token_keys(workspace.parser, message, kind)
        out = log_probabilities[index:][:1]
        code = predict_keys(model, workspace.scoring, keys, out)
        codes[index], label = code, labels[label_starts[code] : label_starts[code + 1]]
        write_outcome_row(workspace.parser, writer, index, label, 0.0, math.exp(out[0]))
    return len(codes)


@entry_point
def tokenise_chunk(
    workspace: WorkspaceState,
    deduplicate: int,
    text: Bytes,
    bounds: Ints,
    start: int,
    out: Ints,
    lengths: Ints,
    identities: Ints,
) -> int:
    """Write the keys of messages from `start` while any would fit. Return the next index."""
    parser, end = workspace.parser, 0
    for index in range(start, len(lengths)):
        if end + len(parser.keys) > len(out):
            return index
        message, kind = _get_message(text, bounds, index)
        keys = extract_token_keys(parser, message, kind)
        if deduplicate:
            keys = deduplicate_keys(workspace.scoring, keys, out[end:])
        else:
            for position in range(len(keys)):
                out[end + position] = keys[position]
        end += len(keys)
        lengths[index] = len(keys)
        if kind == MAIL:
            identify_mail(parser, message, identities[IDENTITY_WORDS * index :])
    return len(lengths)
