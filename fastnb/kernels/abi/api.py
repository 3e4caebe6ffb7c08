"""The typed interface through which Python calls the kernels."""

from collections.abc import Callable
from typing import Protocol, cast

from fastnb.kernels.abi.model_state import (
    ClueBuffers,
    ExampleBatch,
    ModelState,
    RankSample,
    RowWriter,
    ScoringBuffers,
    Sharding,
    TableState,
    UpdatePlan,
    WorkspaceState,
)
from fastnb.kernels.abi.parser_state import ArrowLevel, ParserState
from fastnb.runtime.buffers import Bytes, Floats, Int32s, Ints, Reference
from fastnb.runtime.loader import load_kernels


class KernelApi(Protocol):
    """Every entry point, grouped by the module in `kernels/` that defines and documents it.

    A method with a `Reference` parameter is called without ctypes' argument conversion, which saves
    80 ns for each argument. Its integers must fit 32 bits.
    """

    # counts.decay
    def sample_ranks(self, model: ModelState, slots: Ints, sample: RankSample, /) -> int: ...
    def evict_slots(self, model: ModelState, slots: Ints, min_rank: int, /) -> int: ...

    # counts.slots
    def scale_slots(self, slots: Ints, ham_factor: float, spam_factor: float, /) -> int: ...

    # counts.table
    def has_capacity(self, table: TableState, key_count: int, /) -> int: ...
    def add_keys(self, table: TableState, keys: Ints, slot_indices: Ints, /) -> int: ...
    def load_slots(self, table: TableState, slots: Ints, mode: int, /) -> int: ...
    def copy_counts(self, slots: Ints, source: TableState, /) -> int: ...
    def group_slots(
        self,
        slots: Ints,
        include_zeros: int,
        sharding: Sharding,
        first_shard: int,
        ends: Ints,
        out: Ints,
        /,
    ) -> int: ...
    def find_shards(self, slots: Ints, sharding: Sharding, out: Ints, /) -> int: ...

    # entry_points
    def tokenise_message(self, parser: ParserState, message: Bytes, kind: int, /) -> int: ...
    def identify_mail(self, parser: ParserState, mail: Bytes, identity: Ints, /) -> int: ...
    def classify_message(
        self,
        workspace: Reference[WorkspaceState],
        model: Reference[ModelState],
        length: int,
        kind: int,
        /,
    ) -> int: ...
    def learn_text(
        self,
        workspace: Reference[WorkspaceState],
        model: Reference[ModelState],
        length: int,
        kind: int,
        label: int,
        /,
    ) -> int: ...
    def predict_message(
        self,
        workspace: Reference[WorkspaceState],
        model: Reference[ModelState],
        length: int,
        kind: int,
        /,
    ) -> int: ...
    def predict_chunk(
        self,
        workspace: WorkspaceState,
        model: ModelState,
        text: Bytes,
        bounds: Ints,
        codes: Ints,
        log_probabilities: Floats,
        /,
    ) -> int: ...
    def classify_batch(
        self,
        model: ModelState,
        scoring: ScoringBuffers,
        keys: Ints,
        offsets: Ints,
        message_indices: Ints,
        scores: Floats,
        verdicts: Bytes,
        /,
    ) -> int: ...
    def score_chunk(
        self,
        parser: ParserState,
        model: ModelState,
        scoring: ScoringBuffers,
        writer: RowWriter,
        text: Bytes,
        bounds: Ints,
        start: int,
        scores: Floats,
        verdicts: Bytes,
        /,
    ) -> int: ...
    def label_chunk(
        self,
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
        /,
    ) -> int: ...
    def tokenise_chunk(
        self,
        workspace: WorkspaceState,
        deduplicate: int,
        text: Bytes,
        bounds: Ints,
        start: int,
        out: Ints,
        lengths: Ints,
        identities: Ints,
        /,
    ) -> int: ...

    # mbox.splitting
    def is_mbox(self, text: Bytes, /) -> int: ...
    def find_next_separator(self, text: Bytes, offset: int, is_eof: int, /) -> int: ...
    def split_mbox(
        self, text: Bytes, is_eof: int, stop: int, bounds: Ints, states: Bytes, /
    ) -> int: ...
    def find_start_after_body(self, text: Bytes, offset: int, /) -> int: ...
    def list_content_lengths(self, text: Bytes, stop: int, pairs: Ints, /) -> int: ...

    # mbox.status_fields
    def read_stored_state(self, mail: Bytes, /) -> int: ...
    def drop_deleted_messages(self, bounds: Ints, states: Bytes, /) -> int: ...

    # multiclass.postings
    def load_postings(self, table: TableState, slots: Ints, mode: int, /) -> int: ...
    def dump_postings(
        self, table: TableState, include_zeros: int, class_mask: Bytes, out: Ints, /
    ) -> int: ...
    def gather_postings(self, tokens: Ints, source: TableState, out: Ints, /) -> int: ...
    def scale_postings(self, slots: Ints, factors: Floats, /) -> int: ...
    def mask_token_keys(self, keys: Ints, /) -> int: ...
    def compute_pool_size(self, table: TableState, posting_count: int, /) -> int: ...

    # multiclass.prediction
    def predict_keys(
        self, model: ModelState, scoring: ScoringBuffers, keys: Ints, log_probabilities: Floats, /
    ) -> int: ...
    def list_class_clues(
        self, workspace: WorkspaceState, model: ModelState, label: int, clues: ClueBuffers, /
    ) -> int: ...

    # output.clues
    def list_clues(
        self, workspace: WorkspaceState, model: ModelState, clues: ClueBuffers, /
    ) -> int: ...
    def format_tokens(self, parser: ParserState, positions: Ints, out: Bytes, /) -> int: ...

    # output.sorted_mbox
    def quote_after_envelope(self, text: Bytes, out: Bytes, /) -> int: ...
    def gather_mbox(
        self, text: Bytes, bounds: Ints, codes: Ints, selected_code: int, out: Bytes, /
    ) -> int: ...

    # records.arrow
    def init_cells(self, cells: Ints, first_row: int, /) -> int: ...
    def resolve_cells(self, level: ArrowLevel, cells: Ints, /) -> int: ...
    def compute_row_bounds(
        self,
        cells: Ints,
        stride: int,
        empty_record: Bytes,
        kind: int,
        max_bytes: int,
        bounds: Ints,
        /,
    ) -> int: ...
    def copy_rows(
        self,
        memory: Bytes,
        cells: Ints,
        stride: int,
        empty_record: Bytes,
        bounds: Ints,
        text: Bytes,
        /,
    ) -> int: ...

    # rules.adaptive
    def freeze_model(
        self, model: ModelState, scoring: ScoringBuffers, bucket_starts: Int32s, occupancy: Bytes, /
    ) -> int: ...

    # rules.calibration
    def compute_probabilities(self, log_odds: Floats, out: Floats, /) -> int: ...

    # rules.dispatch
    def refresh_model(self, model: ModelState, /) -> int: ...
    def classify_keys(self, model: ModelState, scoring: ScoringBuffers, keys: Ints, /) -> int: ...

    # rules.overlay_training
    def init_overlay(self, combined: ModelState, /) -> int: ...
    def refresh_overlay(self, combined: ModelState, user_model: ModelState, /) -> int: ...

    # rules.training
    def apply_plan(
        self, model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan, /
    ) -> int: ...
    def try_apply_in_place(
        self, model: ModelState, scoring: ScoringBuffers, plan: UpdatePlan, /
    ) -> int: ...
    def interleave_classes(
        self, examples: ExampleBatch, class_ends: Ints, scratch: Ints, /
    ) -> int: ...


# An alias, since a wrapper would add a Python call to each kernel call.
get_kernels = cast(Callable[[], KernelApi], load_kernels)
