"""`fastnb explain`: print one message's verdict or class, and its strongest clues."""

import argparse
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from fastnb import Error, Mailbox, MailboxError
from fastnb.cli.model_kinds import CommandModel, Explanation, open_model
from fastnb.cli.options import (
    CommandParser,
    get_byte_range,
    get_setting_overrides,
    has_data_file,
    parse_positive_integer,
)
from fastnb.errors import escape_unprintable
from fastnb.inputs.chunks import Chunk, Message
from fastnb.model.named_rows import NamedRowBuilder
lazy from fastnb.cli.sources import open_data_file

_DEFAULT_CLUE_COUNT = 20
_COUNT_WIDTH = 9
_IDENTIFYING_COLUMNS = ("source", "index", "message_id", "from", "date", "subject")


class _SelectedMessage(NamedTuple):
    """A message and, if it was selected by index, the cells that identify it."""

    message: Message
    cells: dict[str, Any]


def _read_single_message(path: str) -> bytes:
    chunks = Mailbox(path).iter_chunks()
    chunk = next(chunks, None)
    if chunk is None:
        return b""
    if chunk.message_count > 1 or next(chunks, None):
        raise MailboxError(f"{path} holds several messages: explain takes one, or --index N")
    return chunk.get_message(0)


def _select_by_index(model: CommandModel, chunks: Iterable[Chunk], index: int) -> _SelectedMessage:
    message_count = 0
    for chunk in chunks:
        if 0 <= index - message_count < chunk.message_count:
            selection = chunk.select_messages([index - message_count])._replace(first_index=index)
            builder = NamedRowBuilder(_IDENTIFYING_COLUMNS, model.row_scorer)
            ((row,),) = model.classifier.map_chunks(builder.build_rows, iter([selection]), 1)
            return _SelectedMessage(
                selection.decode_message(0), dict(zip(_IDENTIFYING_COLUMNS, row, strict=True))
            )
        message_count += chunk.message_count
    raise Error(f"there is no index {index} among {message_count} message(s), which count from 0")


def _select_message(model: CommandModel, options: argparse.Namespace) -> _SelectedMessage:
    byte_range = get_byte_range(options, options.message is not None)
    if options.text is not None:
        return _SelectedMessage(options.text, {})
    if options.data is not None:
        blocks = open_data_file(options, is_labelled=False).iter_records()
        return _select_by_index(model, (block.to_chunk() for block in blocks), options.index)
    if options.index is None and not byte_range:
        return _SelectedMessage(_read_single_message(options.message), {})
    chunks = Mailbox(options.message, **byte_range).iter_chunks()
    return _select_by_index(model, chunks, options.index or 0)


def _print_cells(cells: dict[str, Any]) -> None:
    if cells:
        print()
    for name, cell in cells.items():
        if cell != "":
            print(f"{name + ':':<12}{escape_unprintable(str(cell))}")


def _print_clues(explanation: Explanation, top: int) -> None:
    """Print a table of the first `top` clues, and the sum of the others."""
    headings, widths = "", {}
    for heading, field_name in explanation.count_columns:
        text = escape_unprintable(heading)
        widths[field_name] = max(len(text) + 2, _COUNT_WIDTH)
        headings += text.rjust(widths[field_name])
    print(f"\n{'log-odds':>8}{headings}  {'zone':<24} token")
    for clue in explanation.clues[:top]:
        counts = "".join(f"{getattr(clue, name):{width}.2f}" for name, width in widths.items())
        zone, token = escape_unprintable(clue.zone), escape_unprintable(clue.token)
        print(f"{clue.log_odds:+8.2f}{counts}  {zone:<24} {token}")
    if weaker_clues := explanation.clues[top:]:
        log_odds = sum(clue.log_odds for clue in weaker_clues)
        print(f"{log_odds:+8.2f}  from {len(weaker_clues)} weaker tokens")


def _print_explanation(
    explanation: Explanation, cells: dict[str, Any], options: argparse.Namespace
) -> None:
    if options.json:
        clues = [clue._asdict() for clue in explanation.clues[: options.top]]
        print(json.dumps(cells | explanation.json_fields | {"clues": clues}))
        return
    print(explanation.summary)
    _print_cells(cells)
    if explanation.count_columns:
        _print_clues(explanation, options.top or _DEFAULT_CLUE_COUNT)
    if explanation.footer:
        print(explanation.footer)


def run_explain(arguments: list[str]) -> None:
    """Explain a mail, a plain text or a row of a data file."""
    parser = CommandParser("explain", "message.eml")
    parser.add_argument(
        "message", metavar="MESSAGE", nargs="?", help="a file or -, or with --index a mailbox"
    )
    parser.add_argument("--text", metavar="TEXT", help="a plain text, instead of a mail")
    parser.add_base_option()
    parser.add_data_options()
    parser.add_argument(
        "--index", metavar="N", type=int, help="which row of --data or of a mailbox, from 0"
    )
    parser.add_range_options()
    parser.add_argument(
        "--top",
        metavar="N",
        type=parse_positive_integer,
        help=f"clues ({_DEFAULT_CLUE_COUNT}, or all in JSON)",
    )
    parser.add_flag("--json", "print one JSON object")
    parser.add_setting_options(["threshold"])
    options = parser.parse_args(arguments)
    if [options.message, options.text, options.data].count(None) != 2:
        parser.error("give one MESSAGE, or --text, or --data with --index")
    if has_data_file(options) and options.index is None:
        parser.error("--data needs --index here, to choose one row")
    if options.text is not None and options.index is not None:
        parser.error("--index does not go with --text")
    settings = get_setting_overrides(options)
    model = open_model(options.model, base=options.base, readonly=True, **settings)
    with model.classifier:
        message, cells = _select_message(model, options)
        explanation = model.explain_message(message)
        model.warn_if_undertrained()
    _print_explanation(explanation, cells, options)
