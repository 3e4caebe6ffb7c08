"""Read JSON Lines as blocks: each line is an object, whose keys are the column names."""

import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

from fastnb.inputs.data_files.blocks import (
    Block,
    Cells,
    DataError,
    iter_line_batches,
    normalise_column_name,
    normalise_column_names,
)

# Numbers remain strings, as in a CSV file. Nulls that come from pandas are often written as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_JSON_WHITESPACE = " \t\r\n"


def _parse_line(line: str, file_name: str, line_number: int) -> dict[str, Any]:
    try:
        value, end = _DECODER.raw_decode(line)
        if end == len(line) and isinstance(value, dict):
            return value
        cause = "it is not one JSON object"
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON ({error.msg}: character {error.colno})"
    except RecursionError:
        cause = "it is nested too deeply"
    raise DataError(
        f"{file_name}, line {line_number}: {cause}; JSON Lines has one whole object on each line"
    )


def _to_cell(value: Any) -> Any:
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else value


def _build_block(lines_by_number: dict[int, str], file_name: str) -> Block:
    line_numbers, lines = list(lines_by_number), lines_by_number.values()
    rows = list(map(_parse_line, lines, itertools.repeat(file_name), line_numbers))

    def format_location(index: int) -> str:
        return f"{file_name}, line {line_numbers[index]}"

    def get_column(index: int) -> Cells:
        key = keys[index]
        values = [row.get(key) for row in rows]
        return values if set(map(type, values)) == {str} else list(map(_to_cell, values))

    keys = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
    # Normalise every row's keys only if several keys have the same normalised name.
    if len(set(map(normalise_column_name, keys))) < len(keys):
        rows = [
            dict(zip(normalise_column_names(row, format_location(i)), row.values(), strict=True))
            for i, row in enumerate(rows)
        ]
        keys = list(dict.fromkeys(map(normalise_column_name, keys)))
    return Block(list(map(normalise_column_name, keys)), len(rows), get_column, format_location)


def iter_json_blocks(stream: IO[bytes], file_name: str) -> Iterator[Block]:
    """Yield the objects of `stream`, skipping blank lines."""
    line_count = 0
    for lines in iter_line_batches(stream, file_name):
        stripped_lines = map(str.strip, lines, itertools.repeat(_JSON_WHITESPACE))
        numbered_lines = enumerate(stripped_lines, line_count + 1)
        yield _build_block({number: line for number, line in numbered_lines if line}, file_name)
        line_count += len(lines)
