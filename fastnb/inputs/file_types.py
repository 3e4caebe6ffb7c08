"""Detect a file's format from its first bytes: plain mail, compressed data or something else.

Binary formats are detected by their magic numbers. Heuristics distinguish a text file that was
passed as mail by mistake from a message with no header.
"""

import io
import os
import re
lazy import csv

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ZSTD_MODULE = "compression.zstd"
_GZIP_MODULE = "isal.igzip"  # 2.5 times as fast as the standard library's `gzip`
# Modules by magic number. "BZh" could start a text, so the magic number of bzip2 includes the level
# and the start of a block or of the end marker.
_DECOMPRESSORS = {
    b"\x1f\x8b": _GZIP_MODULE,
    b"\xfd7zXZ\0": "lzma",
    b"\x28\xb5\x2f\xfd": _ZSTD_MODULE,
} | {b"BZh%d%s" % (level, block): "bz2" for level in range(1, 10) for block in (b"1AY", b"\x17rE")}
# Each decompressor defines its own exceptions for corrupt data.
_DECOMPRESSION_ERROR_MODULES = (
    "zlib",
    "igzip_lib",
    "_lzma",
    "gzip",
    "_zstd",
    _ZSTD_MODULE,
    "zipfile",
    "tarfile",
)

# Each description of a format follows "it is" in an error message.
_ARCHIVE_HINT = "extract it first, or pass a Gmail Takeout to fastnb train --account"
_UNSUPPORTED_FORMATS = {
    b"%PDF-": "a PDF",
    b"!BDN": "an Outlook .pst or .ost file; convert it with readpst",
    b"\xd0\xcf\x11\xe0": "an Outlook .msg or Office file; save it as .eml",
    b"PK\x03\x04": f"a zip archive; {_ARCHIVE_HINT}",
    b"Dovecot-LZ4": "compressed with Dovecot's LZ4; export it with doveadm",
    b"PAR1": "a Parquet file",
    b"SQLite format 3": "an SQLite database",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"GIF89a": "an image",
    b"{\\rtf": "an RTF document",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
    b"\x01\x01\x01\x01": "in MMDF format; convert it to an mbox",
    b"BABYL OPTIONS": "in Babyl format; convert it to an mbox",
    b"// <!-- <mdb:mork": "Thunderbird's index; use the file of the same name without .msf",
}
_DATA_OPTION_HINT = "pass it to fastnb train, score, evaluate or tune with --data"
_TABLE_HINT = f"a CSV or TSV table; {_DATA_OPTION_HINT}"
_JSON_HINT = f"JSON; if it has one object on each line, {_DATA_OPTION_HINT}"
_HTML_HINT = "an HTML page; save the mail itself, with its header, as an .eml file"
_PATH_LIST_HINT = "a list of paths; pass them as arguments, as with xargs, or pass their directory"
_INDEX_FILE_HINT = "a list of labels and paths; pass it to fastnb evaluate --index"
_HINTS_BY_SUFFIX = (
    dict.fromkeys((".csv", ".tsv"), _TABLE_HINT)
    | dict.fromkeys((".json", ".jsonl", ".ndjson"), _JSON_HINT)
    | dict.fromkeys((".html", ".htm"), _HTML_HINT)
)

_MAGIC_NUMBERS = (*_DECOMPRESSORS, *_UNSUPPORTED_FORMATS)
_NUL_SEARCH_BYTES = 512  # the length of a tar header
# The magic number and the NUL-padded file name in a tar header.
_TAR_MAGIC, _TAR_NAME = slice(257, 263), slice(100)
# An envelope line or a conventional field name. A one-letter name would be a Windows drive.
_MAIL_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From |[A-Za-z][\w-]+:(?!//))")
# These patterns are compiled on first use, since most inputs do not need them.
_TRANSIT_FIELD_PATTERN = rb"(?im)^(?:from|received|message-id|return-path):"
_JSON_START_PATTERN = r"""(?x)
    (?:\[\s*)*\{\s*"[^"\n]*"\s*:  # an object, alone or in an array
    | (?:\[\s*)+"(?:[^"\\\n]|\\.)*"\s*[,\]]  # an array of strings"""
_HTML_START_PATTERN = (
    r"(?is)(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|body|meta)\b"
)
# An absolute or home path, a relative path with no spaces, or a name with a mail file's suffix.
_PATH_PATTERN = r"(?i)(?:~?/|\.\.?[/\\]|[a-z]:\\)\S.*|[^\s:]+/[^\s/]+|.+\.(?:emlx?|mbox)"
_LABELLED_PATH_PATTERN = r"(?i)(?:ham|spam)\s+\S*[/.]\S*\w"
_COLUMN_NAME_PATTERN = r"(?:[^\W\d][\w.:-]*(?: [\w.-]+){0,2})?"
_LABEL_PATTERN = r"(?i)\s*(?:ham|spam|[01]|true|false)\s*"

_COMMON_COLUMN_NAMES = {"label", "class", "category", "text", "message", "body", "subject"}
_SAMPLE_LINE_COUNT = 20
_MAX_TITLE_ROWS = 3  # rows that a spreadsheet may have above its table
_MIN_HEADERLESS_ROWS = 5  # with no names or labels, fewer rows could have equal widths by chance


def detect_decompressor(head: bytes) -> str | None:
    """Return the name of the module that decompresses the file, or None if it is uncompressed."""
    return next((name for magic, name in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def detect_unsupported_format(head: bytes) -> str | None:
    """Return a description of the format with a remedy, or None if the file may be mail."""
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if head.startswith(magic):
            return description
    if head[_TAR_MAGIC] in (b"ustar\0", b"ustar ") and b"\0" in head[_TAR_NAME]:
        return f"a tar archive; {_ARCHIVE_HINT}"
    if detect_decompressor(head):
        return "compressed twice; decompress it first"
    # Real mail occasionally contains a NUL, but not before the end of its first field name.
    field_name = head[:_NUL_SEARCH_BYTES].partition(b":")[0]
    return "binary data" if b"\0" in field_name else None


def has_mail_start(head: bytes) -> bool:
    """Return whether the first line is a header field or an envelope line."""
    return _MAIL_START.match(head) is not None


def has_mail_fields(head: bytes) -> bool:
    """Return whether a field that only transmitted mail has precedes the first blank line."""
    header = re.split(rb"\n\r?\n", head.lstrip(), maxsplit=1)[0]
    return re.search(_TRANSIT_FIELD_PATTERN, header) is not None


def is_corruption_error(error: Exception) -> bool:
    """Return whether `error` reports corrupt stream data without naming the file."""
    if isinstance(error, OSError):
        return error.filename is None
    return isinstance(error, EOFError) or type(error).__module__ in _DECOMPRESSION_ERROR_MODULES


def has_cr_line_endings(head: bytes) -> bool:
    """Return whether `head` is classic Mac OS text. A final CR may be the first half of a CRLF."""
    return b"\r" in head[:-1] and b"\n" not in head


def is_plain_mail(data: bytes) -> bool:
    """Run a fast check that accepts nearly all plain mail, and no other format."""
    return (
        (b"\n" in data or b"\r" not in data)
        and not data.startswith(_MAGIC_NUMBERS)
        and data.find(b"\0", 0, _NUL_SEARCH_BYTES) < 0
    )


def _is_table(text: str, delimiter: str) -> bool:
    try:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
        rows = [row for row in reader if any(row)]
    except csv.Error:
        return False
    title_count = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), len(rows))
    rows = rows[title_count:][:_SAMPLE_LINE_COUNT]
    if title_count > _MAX_TITLE_ROWS or len(rows) < 2:
        return False
    first_row = rows[0]
    if any(all(re.fullmatch(_LABEL_PATTERN, row[i]) for row in rows[1:]) for i in (0, -1)):
        return len(rows[1]) > 1
    has_names = all(re.fullmatch(_COLUMN_NAME_PATTERN, cell) for cell in first_row)
    if has_names and _COMMON_COLUMN_NAMES.intersection(map(str.lower, first_row)):
        return True
    # The last row may be truncated.
    if any(len(row) != len(first_row) for row in rows[: max(len(rows) - 1, 2)]):
        return False
    # Prose has a space after its commas, or ends a line with a comma.
    is_prose = any(cell.startswith(" ") for cell in first_row) or not first_row[-1]
    return not is_prose and (has_names or len(rows) >= _MIN_HEADERLESS_ROWS)


def detect_non_mail_format(path: str, head: bytes) -> str | None:
    """Describe a text with no header, with a remedy, or return None if it may be mail."""
    stem, suffix = os.path.splitext(path.lower())
    if suffix in COMPRESSED_SUFFIXES:
        suffix = os.path.splitext(stem)[1]
    text = head.decode("utf-8-sig", "replace").lstrip()
    if not text:
        return None
    if suffix in _HINTS_BY_SUFFIX:
        return _HINTS_BY_SUFFIX[suffix]
    if re.match(_JSON_START_PATTERN, text):
        return _JSON_HINT
    if re.match(_HTML_START_PATTERN, text):
        return _HTML_HINT
    lines = [line.strip() for line in text.splitlines() if line.strip()][:_SAMPLE_LINE_COUNT]
    if all(re.fullmatch(_LABELLED_PATH_PATTERN, line) for line in lines):
        return _INDEX_FILE_HINT
    if any(_is_table(text, delimiter) for delimiter in ",\t;"):
        return _TABLE_HINT
    directory = os.path.dirname(path)
    if all(
        re.fullmatch(_PATH_PATTERN, line) or os.path.isfile(os.path.join(directory, line))
        for line in lines
    ):
        return _PATH_LIST_HINT
    return None
