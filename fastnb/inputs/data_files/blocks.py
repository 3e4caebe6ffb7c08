"""What the readers of all formats share: blocks of rows, column names and line batches."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from fastnb.errors import Error

# Each cell is a str, as in a CSV file, with "" for a null. Only lists and nested values are not.
type Cells = Sequence[Any]

# Small, because a block's rows are Python objects, which take several times their text's memory.
_CHARACTERS_PER_BATCH = 1 << 17


class DataError(Error, ValueError):
    """A data file is malformed or ambiguous."""


class Block(NamedTuple):
    """Consecutive rows of a table. Each column is converted on demand."""

    names: Sequence[str]  # from `normalise_column_name`, with "" for an unnamed column
    row_count: int
    get_column: Callable[[int], Cells]
    format_location: Callable[[int], str]  # formats a row index for an error message

    def get_cells(self, name: str) -> Cells:
        """Return the column `name`, or empty cells if it is absent, as it may be in JSON rows."""
        if name in self.names:
            return self.get_column(self.names.index(name))
        return [""] * self.row_count


def normalise_column_name(raw_name: str) -> str:
    """Return the canonical form of a column name, which is also its field's name."""
    return raw_name.strip().lower()


def normalise_column_names(raw_names: Iterable[str], location: str) -> list[str]:
    """Normalise a header's names. Raise DataError for duplicates, which would be ambiguous."""
    names, seen_names = list(map(normalise_column_name, raw_names)), set()
    for name in filter(None, names):
        if name in seen_names:
            raise DataError(f"{location}: the column name {name!r} is repeated; rename one")
        seen_names.add(name)
    return names


def iter_line_batches(stream: IO[bytes], file_name: str) -> Iterator[list[str]]:
    """Yield lists of UTF-8 lines with their endings, of any style. Skip a byte order mark."""
    # Invalid bytes are decoded as surrogates, because a decoder's error has no line number.
    text_stream = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="")
    line_count = 0
    while lines := text_stream.readlines(_CHARACTERS_PER_BATCH):
        text = "".join(lines)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line_number = line_count + len(text[: error.end].encode(errors="replace").splitlines())
            raise DataError(
                f"{file_name}, line {line_number}: it is not UTF-8; save it as UTF-8"
            ) from None
        line_count += len(lines)
        yield lines
