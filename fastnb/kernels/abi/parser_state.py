"""The structs that Python and the kernels share for parsing mail, HTML and Arrow arrays."""

from fastnb.runtime.buffers import Bytes, Int32s, Ints, Shorts, Struct, struct

# A part's first tags identify the program that generated it as well as all of its tags do.
MAX_MARKUP_BYTES = 512
_LAST_TAG_BYTES = 128  # the last tag is copied as a whole block, and then a space
_MAX_URL_BYTES = 64 << 10  # the host follows the user name, which a sender can make long
ATTRIBUTE_WORDS = 64  # a start and an end offset for each attribute that is used
_PROPERTY_COUNT = 31  # two bits for each property must fit a word

# Browsers nest 512 elements, and track more only to match their end tags.
MAX_OPEN_ELEMENTS = 4096
FRAME_WORDS = 16
MAX_PENDING_FORMATTING = 256
ELEMENT_ID_COUNT = 1024  # the known elements, plus hash buckets for all others
MAX_TAGS = 1 << 20  # more than fit in a message's text budget

# Over twenty times the maximum of any mail in the corpora. `html.cascade` handles overflow.
MAX_RULES, RULE_WORDS, RULE_BUCKETS = 8192, 8, 4096
_MAX_DECLARATIONS = 16384
_MAX_SELECTOR_KEYS = 1024  # of one element
_KEY_GENERATION_SLOTS = 2048  # a collision only costs a second parse
# Style attributes repeat within a part and across mails, so their parsed form is cached.
STYLE_CACHE_SLOTS, STYLE_CACHE_WORDS = 1024, 16

# The layouts of Arrow's columnar format. The first two refer to a row of another array.
STRUCT_LAYOUT, DICTIONARY_LAYOUT = range(2)
NULL_LAYOUT, OFFSET32_LAYOUT, OFFSET64_LAYOUT, VIEW_LAYOUT = range(2, 6)
VIEW_BYTES = 16
# A cell locates one value. It holds a row index until resolved, and then an address and a length.
CELL_POSITION, CELL_LENGTH, CELL_WORDS = range(3)
NULL_POSITION = -1  # the CELL_POSITION of a null value


@struct
class HtmlParserState(Struct):
    """One thread's state for the HTML stage."""

    generation: int  # incremented for each part, so that caches need no clearing
    salt: int  # secret, so that a sender cannot make two style attributes collide
    quirks_mode: int  # whether the part lacks a modern doctype, so legacy layout rules apply
    in_body: int  # whether the body has started
    sheets_end: int  # the style elements before this offset have been parsed
    needs_reparse: int  # whether later markup changed the style of earlier text
    has_layers: int  # whether a positioned image or colour may be behind any text
    has_low_contrast: int  # whether any text was treated as having its background's colour
    body_colour: int
    link_colour: int

    # The most recent tag.
    attributes: Ints
    attribute_mask: int  # a bit for each attribute that it has
    attribute_bloom: int  # a Bloom filter of all its attributes' names
    is_self_closing: int
    root_attributes: Ints  # those of `html` and `body`, accumulated over every such tag

    # Style sheets.
    rules: Ints
    rule_count: int
    rule_buckets: Int32s
    declarations: Ints
    declaration_count: int
    unhiding_properties: int  # the properties by which some rule could show text
    has_overflowed: int
    remaining_steps: int
    key_generations: Shorts  # by name hash, the last `generation` in which an element had that name
    selector_keys: Ints  # the hashes by which selectors can match the current element

    # The cascade for the current element.
    style_cache: Ints
    cascaded_values: Ints
    priorities: Ints
    declared_mask: int

    # The open elements.
    element: Ints  # the frame under construction
    frames: Ints
    depth: int
    depth_by_id: Int32s  # by element id, the depth of the innermost that is open, or 0
    pending_formatting: Ints  # formatting elements that were closed early, and will be reopened
    pending_count: int
    in_form: int
    tag_count: int
    reparented_tags: Bytes  # a bit for each tag whose contents were later moved out of it
    reparented_end: int

    # The visible output.
    text_end: int  # of the text in `ParserState.visible_text`
    needs_space: int  # whether a space must precede any further text
    offscreen_bytes: int  # bytes of the current line that are off the screen
    markup: Bytes  # the text of the first opening tags
    markup_end: int
    visible_markup_end: int  # later tags count only if some of their content is visible
    pending_link: Bytes  # likewise
    url_buffer: Bytes


def allocate_html_buffers(html: HtmlParserState, salt: int) -> None:
    """Attach the buffers of `html`, which keeps them alive, and set its `salt`."""
    html.salt = salt
    html.attach(
        attributes=Ints.allocate(ATTRIBUTE_WORDS),
        root_attributes=Ints.allocate(2 * ATTRIBUTE_WORDS),
        rules=Ints.allocate((MAX_RULES + 1) * RULE_WORDS),
        rule_buckets=Int32s.allocate(RULE_BUCKETS),
        declarations=Ints.allocate(_MAX_DECLARATIONS),
        selector_keys=Ints.allocate(_MAX_SELECTOR_KEYS),
        key_generations=Shorts.allocate(_KEY_GENERATION_SLOTS),
        style_cache=Ints.allocate(STYLE_CACHE_SLOTS * STYLE_CACHE_WORDS),
        cascaded_values=Ints.allocate(_PROPERTY_COUNT),
        priorities=Ints.allocate(_PROPERTY_COUNT),
        element=Ints.allocate(FRAME_WORDS),
        frames=Ints.allocate(MAX_OPEN_ELEMENTS * FRAME_WORDS),
        depth_by_id=Int32s.allocate(ELEMENT_ID_COUNT),
        pending_formatting=Ints.allocate(MAX_PENDING_FORMATTING * FRAME_WORDS),
        reparented_tags=Bytes.allocate(MAX_TAGS // 8),
        markup=Bytes.allocate(MAX_MARKUP_BYTES + _LAST_TAG_BYTES),
        url_buffer=Bytes.allocate(_MAX_URL_BYTES),
    )


@struct
class CodecCall(Struct):
    """A request that Python decode text in a multi-byte charset to UTF-8."""

    callback_address: int
    charset_name: Bytes
    source: Bytes
    target: Bytes
    output_length: int
    pending_count: int  # requests that Python did not finish, as after Ctrl-C


@struct
class PartFields(Struct):
    """The header fields of the current MIME part."""

    content_type: Bytes
    encoding: Bytes
    disposition: Bytes


@struct
class SummaryFields(Struct):
    """The raw header fields that an output row can show."""

    message_id: Bytes
    sender: Bytes
    subject: Bytes
    date: Bytes


@struct
class ParseBudget(Struct):
    """The remainder of each of a mail's limits. See `mime.limits`."""

    mail_bytes: int  # the size of the whole mail
    text_bytes: int
    known_field_bytes: int
    unknown_field_bytes: int
    part_field_bytes: int
    remaining_parts: int
    seen_field_mask: int  # a bit for each known field
    limit_mask: int  # a bit for each limit that was reached


@struct
class AlternativesState(Struct):
    """The outermost open multipart/alternative. See `mime.multipart`."""

    state: int
    depth: int
    start: int  # of its plain parts' keys
    end: int


@struct
class ParserState(Struct):
    """One thread's state for tokenising a message into `keys[:key_count]`."""

    pairs: int
    keep_case: int
    is_tracing: int

    keys: Ints
    key_count: int
    trace: Bytes
    trace_length: int
    mail: Bytes  # the message, or the one inside a filter's wrapper
    has_legacy_identity: int  # whether tokeniser 1 gave it another identity
    key_limit: int
    budget: ParseBudget
    part: PartFields
    summary: SummaryFields
    codec: CodecCall
    html: HtmlParserState

    # The open multiparts, outermost first.
    depth: int
    boundaries: Bytes
    boundary_lengths: Ints
    boundary_hashes: Ints
    digest_flags: Ints
    alternatives: AlternativesState
    # A queue of forwarded messages that had to be decoded, each prefixed with its length.
    forward_queue: Bytes
    forward_queue_end: int

    # Each stage's output.
    decoded_text: Bytes
    utf8_text: Bytes
    visible_text: Bytes
    field_buffer: Bytes
    parameter_buffer: Bytes
    section_offsets: Ints
    link_buffer: Bytes
    host_buffer: Bytes
    name_buffer: Bytes
    folded_text: Bytes
    word_starts: Int32s
    word_ends: Int32s
    lane_buffer: Ints  # eight words' hashes and shapes


@struct
class ArrowLevel(Struct):
    """One array on the path from a table's row to a value. Its buffers have no padding."""

    layout: int
    offset: int
    length: int
    validity: Bytes  # a bit for each row, or empty if no row is null
    index_bytes: int  # the size of each of a dictionary's indices

    # The array's second buffer, with each layout's element type.
    indices: Bytes
    int32_data: Int32s  # offsets or views
    int64_data: Ints

    # The buffers that hold the values' bytes.
    buffer_addresses: Ints
    buffer_sizes: Ints
