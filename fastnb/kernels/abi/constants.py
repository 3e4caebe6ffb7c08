"""The limits, codes and data layouts that Python and the kernels share."""

from typing import Final

# Increment this when any mail's tokens change. See docs/model-format.md.
TOKENISER_VERSION = 2

# Limits on one message's time and memory. `mime.limits` divides them among its parts.
MAX_MESSAGE_BYTES = 32 << 20
MAX_TEXT_BYTES = 2 << 20  # of one text part, before transfer decoding
MAX_HEADER_BYTES = 128 << 10  # each for known fields, unknown fields and the parts' fields
MAX_FIELD_BYTES = 16 << 10
MAX_PARTS = 2000
MAX_DEPTH = 64
MAX_BOUNDARY_BYTES = 256
MAX_TOKENS = 1 << 20
MAX_SECTIONS = 32  # of one parameter (RFC 2231)
MAX_HOST_BYTES = 1024  # DNS allows 253 characters

# A key is a token's hash, with its zone in the lowest three bits and PAIR_BIT above them. No key is
# 0. A plain text's traits follow its other keys. They use FORM, a zone that otherwise only mail
# has, and the next bit distinguishes them.
ALTERNATIVE, BODY, HEADER, SUBJECT, MARKUP, LINK, ATTACHMENT, FORM = range(8)
ZONE_MASK, PAIR_BIT, TAG_MASK = 7, 8, 15
TRAIT, TRAIT_MASK = 16, 31
KEY_BYTES = 8
# A mail's identity is a 128-bit hash, so that accidental collisions are negligible.
IDENTITY_BYTES = 16
IDENTITY_WORDS = 4  # written by `identify_mail`: the identity, then the legacy identity

LABELS: Final = ("ham", "spam")
HAM, SPAM = range(2)
SCORE_ONLY = -1  # the label of an example that is not learned
VERDICTS: Final = ("ham", "unsure", "spam")
HAM_VERDICT, UNSURE_VERDICT, SPAM_VERDICT = range(3)
COUNTS_RULE, ADAPTIVE_RULE, CLASSES_RULE = range(3)
MIN_LOG_ODDS = -700.0  # the clamp that keeps `exp` finite in `to_probability`
# The statuses that `apply_plan` returns.
APPLIED, PAUSED, NEEDS_CAPACITY, NEEDS_SWEEP = range(4)
# The calibration histograms cover raw scores from -8 to 8 in steps of 0.25. NO_BIN marks a score
# that was not recorded.
SCORE_BINS, NO_BIN = 65, -1
# `score_history` holds two histograms, then the sum and the weight of learned spam's familiarity.
FAMILIARITY_INDEX = 2 * SCORE_BINS
SCORE_HISTORY_LENGTH = FAMILIARITY_INDEX + 2
NO_EXAMPLE = -1
RECENT_CORRECTIONS = 50  # the number of outcomes in `misclassified_mask`, which is one word

# A token whose two counts sum to less than this is unseen, whether it is stored or not.
MIN_SEEN_COUNT = 1e-4
# Stored counts are rescaled once a message adds 2 ** MAX_GROWTH.
MAX_GROWTH = 4

# A slot is a key, a ham count and a spam count. Kernels access them through `counts.slots`.
SLOT_FORMAT = "=Qff"
SLOT_WORDS = 2
# The 16-bit fingerprints of this many slots fill one cache line.
GROUP_SLOTS = 32
# Prefetch this many keys ahead: enough requests in flight to hide a cache miss.
PREFETCH_DISTANCE = 32
# A token's evidence is summed as an integer of this many bits, including flags and sign.
EVIDENCE_BITS = 27
# Its two lowest bits mean that the token is seen, and that it occurs in spam. The second alone
# marks a repeat of a seen token. Only lookups in a frozen table include repeats.
SEEN, IN_SPAM, REPEAT = 1, 3, 2
# A slot index must fit 32 bits, with headroom.
MAX_SLOTS = 1 << 28
# The modes of `load_slots` and `load_postings`.
REPLACE, REPLACE_IF_PRESENT, ADD = range(3)

# A message's bounds in a chunk: its start with any envelope line, its own start and end, its kind.
ENVELOPE, START, END, KIND, BOUNDS_WORDS = range(5)
MAIL, TEXT, RECORD = range(3)

# Row styles. FIELDS terminates each cell with NUL, for Python to split.
TSV, CSV, JSONL, FIELDS, TABLE, NO_ROWS = range(6)
COLUMNS = ("source", "index", "verdict", "log_odds", "probability", "message_id", "from", "subject")
MAX_CELL_BYTES = 4096  # enough for a path, and for any legitimate subject
MAX_ROW_BYTES = 32 * MAX_CELL_BYTES  # eight text cells, whose bytes escaping can triple

# In a trace, a token's text ends with TRACE_END. TRACE_FIELD ends the name of a header field.
TRACE_END, TRACE_FIELD = 0, 1

# Flags for a message's state in its mailbox. With neither READ nor UNREAD, the state is unknown.
READ, UNREAD, DELETED = 1, 2, 4
# The program that wrote the status fields, if it was not a Unix mail client.
THUNDERBIRD, TAKEOUT = 8, 16

NEEDS_MORE_DATA = -1  # returned instead of an offset if more of the mbox must be read first

# For a message without an envelope line. The sender and the date are conventional placeholders.
DEFAULT_ENVELOPE = b"From MAILER-DAEMON Thu Jan  1 00:00:00 1970\n"

# The codes by which Python selects the columns of a row.
(
    INDEX_COLUMN,
    OFFSET_COLUMN,
    LENGTH_COLUMN,
    LOG_ODDS_COLUMN,
    PROBABILITY_COLUMN,
    VERDICT_COLUMN,
    LABEL_COLUMN,  # of a multiclass model
    SOURCE_COLUMN,
    PATH_COLUMN,
    MESSAGE_ID_COLUMN,
    FROM_COLUMN,
    SENDER_COLUMN,
    SUBJECT_COLUMN,
    DATE_COLUMN,
    GMAIL_LABELS_COLUMN,
) = range(15)
FIRST_TEXT_COLUMN = VERDICT_COLUMN  # the columns before it are numeric

# One column's words in `RowWriter.column_plan`. The last two are offsets into its `delimiters`.
PLAN_CODE, PLAN_WIDTH, PLAN_DELIMITER_START, PLAN_DELIMITER_END, PLAN_WORDS = range(5)

# A record's bytes. Each field is NAME_MARK, its name, VALUE_MARK and its value. A value is UTF-8
# text, or items that each follow an ITEM_MARK. These three bytes never occur in UTF-8, so no text
# can forge another field. The field `text` comes first, and the others are sorted by name.
ITEM_MARK, VALUE_MARK, NAME_MARK = 0xFD, 0xFE, 0xFF
TEXT_FIELD, HTML_FIELD = b"text", b"html"
MAX_FIELDS = 1024


def compute_growth(clock: int, decay: float, epoch: int) -> float:
    """Return the decay exponent: at `clock`, a message of weight 1 adds 2 ** growth to a count.

    `counts.decay` explains and compiles this formula. It is here so that Python can call it too.
    """
    return clock * decay - epoch
