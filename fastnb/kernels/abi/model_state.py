"""The structs that Python and the kernels share for a model, its updates and its output."""

from fastnb.kernels.abi.hyperparameters import Hyperparameters
from fastnb.kernels.abi.parser_state import ParserState
from fastnb.runtime.buffers import (
    Bytes,
    Floats,
    Int32s,
    Ints,
    Shorts,
    Struct,
    declare_alias,
    struct,
)

# A packed multiclass slot holds one count. Its key is the token's, with the class in the top bits.
TOKEN_BITS = 48
TOKEN_MASK = (1 << TOKEN_BITS) - 1
MAX_CLASSES = (1 << 64 - TOKEN_BITS) - 1

# Score contributions are computed in batches of about this size, which stay in the CPU cache.
POSTINGS_PER_BATCH, TOKENS_PER_BATCH = 1024, 256


@struct
class MulticlassHyperparameters(Struct):
    """The constants of the multiclass rule, which `bench/class_search.py` fits.

    docs/classes.md gives the formulas that use them.
    """

    balance: float  # the exponent that scales a class's counts toward the mean class size
    shrinkage: float  # the total count at which a token's contribution is halved
    min_concentration: float  # the squared gain of a token that is uniform across classes
    pair_weight: float
    opening_weight: float
    smoothing: float
    relative_smoothing: float  # the fraction of the token's mean count added to `smoothing`
    base_variance: float  # the constant term of the variance; it limits the score of few tokens

    margin: float  # a message that is correct by this margin is learned with half weight
    temperature: float
    length_power: float  # the exponent that lowers a long message's weight and raises a short one's
    logit_scale: float  # converts scores to uncalibrated log-probabilities


MULTICLASS_PARAMS = MulticlassHyperparameters(
    balance=0.86,
    shrinkage=3.0,
    min_concentration=0.001,
    pair_weight=0.32,
    opening_weight=0.32,
    smoothing=0.28,
    relative_smoothing=0.073,
    base_variance=3.4,
    margin=0.77,
    temperature=0.54,
    length_power=0.39,
    logit_scale=5.0,
)


@struct
class MulticlassState(Struct):
    """Multiclass state, derived from the class totals except `class_count` and `dirty_flags`."""

    params: MulticlassHyperparameters
    class_count: int  # class codes in use
    dirty_flags: Bytes  # for each class, whether its counts have changed

    decay_scales: Floats
    token_counts: Floats  # decayed
    message_counts: Floats  # decayed
    factors: Int32s  # float32 bits: the multiplier of a class's stored counts, or 0 if it is empty

    active_count: int  # classes that have messages
    clock: int  # the sum of the classes' clocks
    scale: float  # the multiplier that is common to all classes
    mean_length: float
    uniform_share: float  # 1 / active_count
    concentration_scale: float  # 1 / (1 - uniform_share)


@struct
class PendingPostings(Struct):
    """One thread's batch of postings whose contributions are not yet in the class scores."""

    # One element for each posting. Floats are stored as float32 bits.
    labels: Int32s
    counts: Int32s  # balanced
    contributions: Int32s = declare_alias("counts")
    terms: Ints  # the unit and the gain of the posting's token
    term_halves: Int32s  # the buffer of `terms`, as 32-bit elements

    # One element for each token. `compute_token_terms` fills the aliases: a posting contributes
    # gain * ln(1 + count * unit).
    posting_ends: Int32s
    count_sums: Int32s
    square_sums: Int32s
    max_counts: Int32s
    weights: Int32s
    units: Int32s = declare_alias("count_sums")
    gains: Int32s = declare_alias("square_sums")
    max_contribution_squares: Int32s = declare_alias("max_counts")


def allocate_pending_postings(pending: PendingPostings) -> None:
    """Attach the buffers of `pending`. The last token of a batch may have MAX_CLASSES postings."""
    capacity = POSTINGS_PER_BATCH + MAX_CLASSES
    terms = Ints.allocate(capacity)
    pending.attach(
        labels=Int32s.allocate(capacity),
        counts=Int32s.allocate(capacity),
        terms=terms,
        term_halves=Int32s.wrap_buffer(terms.view),
    )
    names = ("posting_ends", "count_sums", "square_sums", "max_counts", "weights")
    pending.attach(**{name: Int32s.allocate(TOKENS_PER_BATCH) for name in names})


@struct
class ClassTotalsState(Struct):
    """One class's totals. `message_count` and `token_count` are in stored units, like counts."""

    learned_count: int  # messages, undecayed
    clock: int  # the number of decay steps that its counts have had
    epoch: int  # a message now adds 2 ** (clock / half_life - epoch)
    message_count: float
    token_count: float


@struct
class TableState(Struct):
    """The open-addressing table of counts. See `counts.table`."""

    fingerprints: Shorts
    slots: Ints
    key_count: int  # slots that hold a key
    salt: int

    # Only for a multiclass model. See `multiclass.postings`.
    posting_pool: Ints
    pool_end: int  # words of `posting_pool` in use
    max_list_length: int


@struct
class FrozenTable(Struct):
    """A read-only copy of the table for scoring, unless `entries` is empty. See `counts.frozen`."""

    entries: Ints
    sorted_hashes: Ints = declare_alias("entries")  # by bucket, while `choose_pilots` runs
    pilots: Shorts
    salt: int


@struct
class OverlayScales(Struct):
    """The multipliers for adding one class's stored counts in a base model and a user's model."""

    base_totals: ClassTotalsState
    user_scale: float  # from the user's stored units to the base model's
    per_user_message: float  # converts a user's count to a fraction of the user's messages
    base_header_scale: float  # these two apply to a header token that is frequent in that mail
    user_header_scale: float


@struct
class OverlayState(Struct):
    """One user's counts, on top of a base model's. See `counts.overlay`."""

    table: TableState
    ham: OverlayScales
    spam: OverlayScales
    has_calibration: int  # whether the base model has learned enough to have a calibration


@struct
class ModelState(Struct):
    """All that scoring and learning read: the settings, the class totals and the table."""

    rule: int
    pairs: int
    presence: int
    counts_traits: int  # whether the rule counts a plain text's traits
    max_message_tokens: int  # the most tokens that one message adds to its class's size
    alpha: float
    decay: float  # 1 / half_life
    threshold: float
    ham_threshold: float
    min_messages: int
    max_tokens: int
    params: Hyperparameters

    ham: ClassTotalsState
    spam: ClassTotalsState
    class_totals: Ints  # indexed by label: `ham` and `spam`, or a multiclass model's totals
    has_texts: int  # whether it has learned anything but mail
    vocabulary_size: int  # the model's tokens; the table may hold only some of them
    score_history: Floats  # each class's histogram of raw scores, then spam's familiarity
    change_count: int  # changes to the counts since this struct was created
    correction_count: int  # outcomes in `misclassified_mask`, at most RECENT_CORRECTIONS
    misclassified_mask: int  # a bit for each correction, the latest lowest, set if misclassified

    # Derived from the fields above by `refresh_model`.
    growth: float  # the maximum over the classes
    ham_decay_scale: float
    spam_decay_scale: float
    ham_factor: float
    spam_factor: float
    log_ratio_offset: float
    log_prior: float
    slope: float
    intercept: float

    table: TableState
    classes: MulticlassState
    overlay: OverlayState
    frozen_table: FrozenTable


@struct
class ScoringBuffers(Struct):
    """One thread's scratch memory for matching a message's tokens, and the resulting score."""

    # For deduplication. `find_first_positions` uses the aliases.
    position_set: Int32s
    salt: int  # secret, so that a sender cannot cause collisions in `position_set`
    set_generation: int
    first_positions: Int32s
    unique_keys: Ints
    set_slots: Ints = declare_alias("unique_keys")  # each key's home slot in `position_set`
    owner_keys: Ints = declare_alias("unique_keys")  # the key that occupies that slot
    collided_positions: Ints = declare_alias("unique_keys")  # of the keys that differ from that key

    # The first `match_count` elements of each span describe the matched tokens.
    keys: Ints
    slot_indices: Ints
    tags: Bytes
    counts: Ints
    count_halves: Int32s  # the buffer of `counts`, as 32-bit elements
    evidence: Int32s
    match_count: int

    # For an overlay.
    all_base_counts: Ints = declare_alias("counts")  # of every key, matched or not
    all_user_counts: Ints = declare_alias("keys")  # likewise
    user_counts: Ints = declare_alias("slot_indices")  # of the matched tokens

    # For a frozen table.
    slot_generations: Bytes  # the last message that used each slot, plus one for unknown keys
    slot_generation: int  # of the current message
    hashes: Ints = declare_alias("counts")
    bucket_indices: Ints = declare_alias("slot_indices")
    pilots: Ints = declare_alias("slot_indices")
    frozen_slots: Ints = declare_alias("slot_indices")
    frozen_entries: Ints = declare_alias("keys")
    previous_generations: Bytes = declare_alias("tags")
    unknown_keys: Ints = declare_alias("keys")

    # For a multiclass model.
    occurrence_counts: Int32s = declare_alias("evidence")
    token_weights: Int32s = declare_alias("evidence")  # float32 bits, for each unique token
    token_indices: Ints = declare_alias("slot_indices")  # of each matched token in `token_weights`
    posting_words: Ints = declare_alias(
        "counts"
    )  # each matched token's posting, or pointer to a list
    class_scores: Floats
    class_score_scale: float  # the factor that `class_scores` were multiplied by
    has_class_scores: int
    pending_postings: PendingPostings

    # For a binary model.
    zone_sums: Ints
    zone_weights: Floats
    gain: float
    raw_score: float  # the score before calibration
    unfamiliarity_penalty: float  # subtracted from the score
    similarity_adjustment: float  # added to the score, for similarity to a user's trained mail
    score: float


@struct
class WorkspaceState(Struct):
    """One thread's scratch memory, with a buffer for one small message from Python."""

    parser: ParserState
    scoring: ScoringBuffers
    message: Bytes


@struct
class ExampleBatch(Struct):
    """Tokenised messages, each with its label and the other fields of its ledger entry."""

    keys: Ints
    offsets: Ints  # message i has keys[offsets[i]:offsets[i + 1]]
    order: Ints  # the indices of the messages to process

    # One element for each message, whether it is in `order` or not.
    labels: Ints
    weights: Floats
    clocks: Ints
    score_bins: Ints


@struct
class UpdatePlan(Struct):
    """A change to the counts: unlearn `removals`, then learn `examples` and write their entries."""

    removals: ExampleBatch
    examples: ExampleBatch
    retrain_indices: Ints  # for each removal, the example that retrains it, or NO_EXAMPLE

    sample_weights: Floats  # the caller's weight for each example, or empty
    has_texts: int
    has_unique_keys: int  # whether the examples' keys were deduplicated during tokenising
    overlay_model: ModelState  # both models combined, if a user's model on a base model changes

    # Unless these are empty, each example is classified just before it is learned.
    scores: Floats
    verdicts: Bytes

    completed_steps: int  # the kernel resumes from this step
    needed_capacity: int
    is_applied: int


@struct
class Sharding(Struct):
    """The mapping of keys to a file's shards. All of a token's class counts go to one shard."""

    salt: int
    shard_count: int
    token_mask: int


@struct
class RankSample(Struct):
    """The number of tokens with at least `min_rank`, and the ranks of a sample of them."""

    min_rank: int
    sample_interval: int
    token_count: int
    ranks: Ints
    sample_count: int


@struct
class ClueBuffers(Struct):
    """A message's seen tokens: each one's position among the keys, counts and log-odds."""

    positions: Ints
    ham_counts: Floats
    spam_counts: Floats
    log_odds: Floats

    # For a multiclass model.
    rival: int  # the class that the explained class is compared with
    class_counts: Floats = declare_alias("spam_counts")
    rival_counts: Floats = declare_alias("ham_counts")


@struct
class TextCursor(Struct):
    """NUL-separated texts, one for a chunk or one for each message, and the next one's offset."""

    data: Bytes
    offset: int


@struct
class RowWriter(Struct):
    """The format of output rows, and the buffer that they are written to."""

    style: int
    terminal_width: int
    column_plan: Ints  # PLAN_WORDS words for each column
    delimiters: Bytes  # the text before each cell
    terminator: Bytes

    # Chunk metadata from Python. Each field is set only if a column needs it.
    first_index: int
    sources: TextCursor
    paths: TextCursor
    gmail_labels: TextCursor
    offsets: Ints
    lengths: Ints

    scratch: Bytes
    output: Bytes
    output_length: int
