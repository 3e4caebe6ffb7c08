"""Split a header into fields, and determine the kind of each field from its name.

Tokenising, identity hashing and mbox splitting all use this module. The kind decides which tokens
a field gives; docs/rule.md explains why.
"""

from collections.abc import Sequence

from fastnb.kernels.abi.parser_state import ParserState
from fastnb.kernels.text.hashing import (
    ABSENT,
    build_lookup_table,
    hash_bytes,
    look_up_hash,
    look_up_name,
    lowercase_name,
)
from fastnb.kernels.text.scan import (
    BANG,
    COLON,
    DASH,
    GREATER,
    LF,
    SPACE,
    TAB,
    find_next_line,
    get_byte,
    get_newline_length,
    has_prefix,
    is_blank,
    peek_bytes,
    skip_whitespace,
)
from fastnb.runtime.buffers import Bytes
from fastnb.runtime.lang.bits import find_lowest_bit, pack_bytes
from fastnb.runtime.lang.byte_vectors import BLOCK, match_byte, match_range
from fastnb.runtime.lang.jit import inline, kernel
from fastnb.runtime.lang.spans import make_constant

# The order matters: `headers` stores the kinds after `RECEIVED`, and adds shapes from `DATE` on.
(
    IGNORED,  # gives no tokens, and is excluded from the mail's identity
    NAME_ONLY,  # the value is a date, a signature, a random identifier or a duplicate of List-Id
    UNKNOWN,  # gives its words if the value is short
    MALFORMED,  # lines inside a header that are not a field
    LINKS_ONLY,  # gives the hosts of its URLs
    WORDS,
    RECEIVED,
    SUBJECT_FIELD,
    ENCODING,
    DISPOSITION,
    # These also give the shape of the value as a token.
    DATE,
    TO,
    FROM,
    MESSAGE_ID,
    CONTENT_TYPE,
) = range(15)

FROM_SPACE = pack_bytes(b"From ")
_BYTE_ORDER_MARK = pack_bytes(b"\xef\xbb\xbf")
_MAX_MALFORMED_LINES = 3  # a longer search would mistake fields quoted in the body for the header
_MAX_AMBIGUOUS_NAME_BYTES = 6  # "Status:" and "Score:" also start lines of prose
_TILDE = ord("~")  # a field name is printable ASCII, "!" to "~", except the colon (RFC 5322)
_BACKTICK = ord("`")  # above all uppercase letters and below all lowercase letters

_MALFORMED_NAME = b":"  # not a valid field name
_MALFORMED_NAME_SPAN = make_constant(Bytes, _MALFORMED_NAME)
# Stored identities depend on which fields are `IGNORED` and which are `UNKNOWN`. To exclude the
# field of another spam filter from the tokens, see `verdict_fields`.
_NAMES_BY_KIND = {
    # Client and mailbox state, which would leak the mail folder of the message.
    IGNORED: """status x-status x-keywords x-uid x-uidl x-imap x-imapbase x-label x-folder
        content-length lines x-gm-thrid x-gm-msgid x-gm-labels x-account-key x-tuid x-seen x-flags
        x-original-folder x-sieve x-pop3-rcpt x-message-delivery x-message-info x-message-status
        x-recommended-action x-classification x-originalarrivaltime-filter x-ucebulk x-scl""",
    NAME_ONLY: """delivery-date resent-date x-original-date x-originalarrivaltime expires
        dkim-signature domainkey-signature arc-seal arc-message-signature x-google-dkim-signature
        arc-authentication-results x-gm-message-state x-google-smtp-source x-gm-gg x-received
        thread-index x-face face autocrypt content-id x-sg-eid x-sg-id x-entity-id x-ymail-osg
        references in-reply-to x-attachment-id content-md5 list-subscribe list-help list-post
        list-archive x-beenthere errors-to x-mailman-version""",
    LINKS_ONLY: "list-unsubscribe",
    WORDS: """cc bcc sender reply-to return-path delivered-to precedence mime-version list-id
        list-unsubscribe-post x-mailer user-agent organization x-priority x-msmail-priority
        x-mimeole importance authentication-results received-spf x-loop x-authentication-warning
        x-originating-ip x-sender x-original-to content-language""",
    MALFORMED: _MALFORMED_NAME.decode(),
    RECEIVED: "received",
    SUBJECT_FIELD: "subject",
    DATE: "date",
    TO: "to",
    FROM: "from",
    MESSAGE_ID: "message-id",
    CONTENT_TYPE: "content-type",
    ENCODING: "content-transfer-encoding",
    DISPOSITION: "content-disposition",
}
_KIND_BY_NAME = {
    name.encode(): kind for kind, names in _NAMES_BY_KIND.items() for name in names.split()
}
_KIND_TABLE = build_lookup_table(_KIND_BY_NAME)

# Any other field gets the first of these kinds that has a fragment (substring) of its name.
_FRAGMENTS_BY_KIND = {
    # Other filters' verdicts, and more client state.
    IGNORED: """spam junk phish virus scan filter verdict score bogosity crm114 bayes x-ms-exchange
        x-microsoft x-forefront x-eop x-ms-office365 x-exchange barracuda proofpoint ironport
        mimecast sophos amavis x-pmx x-cmae x-cnfs x-assp x-razor x-pyzor x-dcc x-vade x-vr- x-tm-as
        x-tmase x-klms x-kse x-sa- x-rbl x-ovh x-ui- x-gmx x-icl x-clx x-text-class x-popfile
        x-fastnb x-gmail x-mozilla x-evolution x-kmail x-apple x-imap x-offlineimap x-getmail
        x-claws x-sylpheed x-gnus x-vm- x-mailbox x-maildir x-notmuch x-zimbra x-yahoofiltered""",
    NAME_ONLY: "date time signature",
}
_NAME_FRAGMENTS = [
    (text.encode(), kind) for kind, texts in _FRAGMENTS_BY_KIND.items() for text in texts.split()
]

# For `verdict_fields`: more fragments, of fields that hold a verdict or name a mail folder.
_VERDICT_FRAGMENT_TEXT = """categor classif reputation quarantin threat malware suspect suspici bulk
    whitelist blacklist blocklist allowlist greylist graylist rating -scl -bcl -pcl analysis x-me-
    x-mc- x-cm- x-hm- x-pm- x-zm- x-zoho purgate x-ctch x-mras x-toi- x-amp- x-he-tag x-sid-result
    resolved-to x-libra x-halon x-hornet x-canit x-mdav x-eset x-avast"""
VERDICT_FRAGMENTS = [(text.encode(), IGNORED) for text in _VERDICT_FRAGMENT_TEXT.split()]

# A fragment table finds all of its fragments in one pass over a name. It is a chained hash table,
# keyed by the first `_PREFIX_BYTES` of a fragment. It starts with one byte per bucket: the 1-based
# number of the bucket's first row. A row has the next row's number, a value, a length and the text.
_PREFIX_BYTES = 4
_HASH_BITS = 12
_HASH_MULTIPLIER = 0x1E3779B1  # any odd multiplier below 2 ** 31 works
_BUCKET_COUNT = 1 << _HASH_BITS
_ROW_NEXT, _ROW_VALUE, _ROW_LENGTH, _ROW_TEXT, _ROW_BYTES = 0, 1, 2, 3, 32


def _hash_prefix(prefix: int) -> int:
    return prefix * _HASH_MULTIPLIER >> 32 - _HASH_BITS & _BUCKET_COUNT - 1


_hash_prefix_kernel = kernel(_hash_prefix)


def build_fragment_table(fragments: Sequence[tuple[bytes, int]]) -> Bytes:
    """Build a table for `find_fragment` from (text, value) pairs. A text needs at least 4 bytes."""
    buckets, rows = bytearray(_BUCKET_COUNT), bytearray()
    for row_number, (text, value) in enumerate(fragments, 1):
        assert _PREFIX_BYTES <= len(text) <= _ROW_BYTES - _ROW_TEXT
        index = _hash_prefix(pack_bytes(text[:_PREFIX_BYTES]))
        rows += (bytes([buckets[index], value, len(text)]) + text).ljust(_ROW_BYTES)
        buckets[index] = row_number
    return make_constant(Bytes, buckets + rows)


_FRAGMENT_TABLE = build_fragment_table(_NAME_FRAGMENTS)


@kernel
def find_fragment(table: Bytes, name: Bytes, max_value: int) -> int:
    """Return the minimum of `max_value` and the values of all fragments that `name` contains."""
    for offset in range(len(name) - _PREFIX_BYTES + 1):
        row_number = table[_hash_prefix_kernel(peek_bytes(name, offset, _PREFIX_BYTES))]
        while row_number:
            row = table[_BUCKET_COUNT + (row_number - 1) * _ROW_BYTES :]
            if has_prefix(name[offset:], row[_ROW_TEXT : _ROW_TEXT + row[_ROW_LENGTH]]):
                max_value = min(max_value, row[_ROW_VALUE])
            row_number = row[_ROW_NEXT]
    return max_value


@inline
def get_field_name_length(text: Bytes, offset: int) -> int:
    """Return the length of the field name at `offset`, or 0 if that line is not a field."""
    end = offset
    while True:
        name_mask = match_range(text, end, BANG, _TILDE) & ~match_byte(text, end, COLON)
        length = find_lowest_bit(~name_mask)
        end += length
        if length < BLOCK or end >= len(text):
            break
    # A multipart delimiter line may also contain a colon.
    is_field = get_byte(text, end) == COLON and text[offset] != DASH
    return end - offset if is_field else 0


@inline
def find_field_end(text: Bytes, offset: int) -> int:
    """Return the start of the next line after `offset` that is not a continuation line."""
    while offset < len(text):
        continuations = match_byte(text, offset + 1, SPACE) | match_byte(text, offset + 1, TAB)
        field_ends = match_byte(text, offset, LF) & ~continuations
        if field_ends:
            return min(offset + find_lowest_bit(field_ends) + 1, len(text))
        offset += BLOCK
    return len(text)


@kernel
def find_header_start(message: Bytes) -> int:
    """Return the offset of the header, after any byte order mark and envelope lines."""
    start = offset = 3 if peek_bytes(message, 0, 3) == _BYTE_ORDER_MARK else 0
    while offset < len(message):
        is_quoted = message[offset] == GREATER
        if peek_bytes(message, offset + is_quoted, 5) != FROM_SPACE:
            break
        # "From :" is a field in the obsolete syntax.
        if get_byte(message, skip_whitespace(message, offset + 5)) == COLON:
            break
        offset = find_next_line(message, offset)
    return (
        offset
        if get_field_name_length(message, offset) or get_newline_length(message, offset)
        else start
    )


@inline
def get_field_kind(name: Bytes) -> tuple[int, int]:
    """Return the kind and the hash of the lowercase field name `name`."""
    name_hash = hash_bytes(name, 0)
    kind = look_up_hash(_KIND_TABLE, name_hash)
    return (find_fragment(_FRAGMENT_TABLE, name, UNKNOWN) if kind == ABSENT else kind), name_hash


@kernel
def _resume_header(parser: ParserState, text: Bytes, offset: int) -> tuple[int, int]:
    """Search `_MAX_MALFORMED_LINES` from the malformed line at `offset` for a known field.

    Return the field's offset and the length of its name. A length of 0 means that the header ends.
    """
    for _ in range(_MAX_MALFORMED_LINES):
        if offset >= len(text) or get_newline_length(text, offset) or text[offset] == DASH:
            break
        # The obsolete syntax allows whitespace before the colon.
        colon = offset
        while (
            colon < min(offset + BLOCK, len(text)) and text[colon] > SPACE and text[colon] != COLON
        ):
            colon += 1
        name = text[offset:colon]
        while is_blank(get_byte(text, colon)):
            colon += 1
        # A lowercase name with whitespace before the colon is more likely to be prose.
        is_plausible = colon == offset + len(name) or text[offset] < _BACKTICK
        if get_byte(text, colon) == COLON and is_plausible:
            lower_name = lowercase_name(parser, name)
            kind, _ = get_field_kind(lower_name)
            if kind != UNKNOWN and (
                len(name) > _MAX_AMBIGUOUS_NAME_BYTES or look_up_name(_KIND_TABLE, lower_name) > 0
            ):
                return offset, len(name)
        offset = find_field_end(text, offset)
    return offset, 0


@inline
def read_next_field(
    parser: ParserState, text: Bytes, offset: int, is_first: bool
) -> tuple[Bytes, Bytes, int]:
    """Return the lowercase name, the raw value and the end offset of the field at `offset`.

    At the end of the header, the name is empty and the offset is the start of the body.
    """
    length = get_field_name_length(text, offset)
    colon = offset + length
    if not length:
        if get_newline_length(text, offset):
            return text[:0], text[:0], offset + get_newline_length(text, offset)
        start, length = _resume_header(
            parser, text[: find_next_line(text, offset)] if is_first else text, offset
        )
        if not length:
            return text[:0], text[:0], offset
        if start > offset:
            return _MALFORMED_NAME_SPAN, text[offset:start], start
        colon = skip_whitespace(text, offset + length)
    end = find_field_end(text, colon)
    return lowercase_name(parser, text[offset : offset + length]), text[colon + 1 : end], end
