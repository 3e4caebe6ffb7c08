"""`fastnb score`: classify mailboxes or a data file, and print one row for each message."""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Generator, Hashable, Iterator

from fastnb import Classifier, Mailbox
from fastnb.cli.model_kinds import BinaryModel, CommandModel, MulticlassModel, open_model
from fastnb.cli.options import (
    MAILBOX_HELP,
    CommandParser,
    UsageError,
    get_byte_range,
    get_setting_overrides,
    has_class_mailboxes,
    has_data_file,
)
from fastnb.cli.sources import InputOpener, open_class_mailboxes
from fastnb.inputs.chunks import Chunk
from fastnb.inputs.parallel import WorkItem
from fastnb.kernels.abi.constants import (
    CSV,
    JSONL,
    LABEL_COLUMN,
    LENGTH_COLUMN,
    OFFSET_COLUMN,
    TABLE,
    TSV,
)
from fastnb.model.row_format import COLUMN_NAMES, Column, ColumnSet, RowLayout, needs_whole_messages
from fastnb.model.scoring import build_mboxes
from fastnb.model.views import ScoringModel
from fastnb.progress import Progress
from fastnb.settings import reject_spam_options
lazy from fastnb import MultiClassifier
lazy from fastnb.cli.mbox_writer import open_mbox_writer
lazy from fastnb.cli.sources import open_data_file, print_column_roles, warn_if_field_unknown
lazy from fastnb.inputs.labelled import group_mailboxes_by_class

# In characters. It applies if there is no terminal, or the terminal reports no size.
_DEFAULT_TABLE_WIDTH = 120
_MAX_LABEL_WIDTH = 32  # in a table
_FORMATS = {"table": TABLE, "tsv": TSV, "csv": CSV, "jsonl": JSONL}


def _parse_columns_option(options: argparse.Namespace, column_set: ColumnSet) -> list[Column]:
    """Look up --columns in `column_set`."""
    try:
        columns = column_set.parse_names(",".join(options.columns))
    except ValueError as error:
        raise UsageError(error) from error
    for name, code, _ in columns:
        if options.data is not None and code in (OFFSET_COLUMN, LENGTH_COLUMN):
            raise UsageError(f"the column {name!r} is for mailboxes, and does not go with --data")
    return columns


def _build_row_layout(model: CommandModel, options: argparse.Namespace) -> RowLayout:
    is_terminal, column_set = sys.stdout.isatty(), model.row_scorer.columns
    style = _FORMATS[options.format or ("table" if is_terminal else "tsv")]
    if options.columns:
        columns = _parse_columns_option(options, column_set)
    else:
        columns = column_set.get_defaults(is_table=style == TABLE)
    for index, column in enumerate(columns):
        if column.code == LABEL_COLUMN:
            labels = map(str, model.get_output_labels())
            # A character beyond ASCII may fill two terminal cells.
            width = max((len(label) * (2 - label.isascii()) for label in labels), default=0)
            columns[index] = column._replace(width=max(column.width, min(width, _MAX_LABEL_WIDTH)))
    width = (os.get_terminal_size().columns if is_terminal else 0) or _DEFAULT_TABLE_WIDTH
    return RowLayout(columns, style, width=width, path=options.data)


def _iter_rows(
    model: CommandModel, layout: RowLayout, chunks: Iterator[WorkItem], threads: int | None
) -> Iterator[bytes]:
    def format_rows(scoring_model: ScoringModel, chunk: Chunk) -> bytes:
        return model.row_scorer.format_rows(scoring_model, chunk, layout)[1]

    return model.classifier.map_chunks(format_rows, chunks, threads)


def _iter_mailbox_rows(
    model: CommandModel, layout: RowLayout, mailboxes: list[Mailbox], options: argparse.Namespace
) -> Generator[bytes]:
    keep_whole = needs_whole_messages(layout.columns)
    item_streams = (mailbox.iter_work_items(keep_whole=keep_whole) for mailbox in mailboxes)
    work_items = itertools.chain.from_iterable(item_streams)
    yield from _iter_rows(model, layout, work_items, options.threads)


def _iter_data_rows(
    model: CommandModel, layout: RowLayout, options: argparse.Namespace
) -> Generator[bytes]:
    data = open_data_file(options, is_labelled=False)
    blocks = data.iter_records()
    first_blocks = list(itertools.islice(blocks, 1))
    chunks = (block.to_chunk() for block in itertools.chain(first_blocks, blocks))
    yield from _iter_rows(model, layout, chunks, options.threads)
    sys.stdout.flush()
    print_column_roles(data)
    if first_blocks:
        warn_if_field_unknown(model.classifier, first_blocks[0])


def _iter_sorted_rows(
    model: CommandModel, layout: RowLayout, mailboxes: list[Mailbox], options: argparse.Namespace
) -> Generator[bytes]:
    """Yield the rows, and copy each message to the mbox of its verdict or class."""

    def sort_chunk(
        scoring_model: ScoringModel, chunk: Chunk
    ) -> tuple[Chunk, bytes, dict[Hashable, memoryview]]:
        codes, rows = model.row_scorer.format_rows(scoring_model, chunk, layout)
        labels = model.row_scorer.get_labels(scoring_model)
        # A truncated message has only its label here: its text is written in fragments.
        texts = {codes[0]: memoryview(b"")} if chunk.is_truncated else {}
        if chunk.message_count and not chunk.is_truncated:
            texts = build_mboxes(chunk, codes)
        return chunk, rows, {labels[code]: text for code, text in texts.items()}

    keep_whole = needs_whole_messages(layout.columns)
    chunks = itertools.chain.from_iterable(
        mailbox.iter_chunks(keep_whole=keep_whole, stream_overflow=True) for mailbox in mailboxes
    )
    with open_mbox_writer(options.sort_into, model.get_output_labels()) as writer:
        for chunk, rows, texts in model.classifier.map_chunks(sort_chunk, chunks, options.threads):
            yield rows
            if chunk.is_truncated:
                writer.start_oversized_message(chunk, next(iter(texts)))
            elif texts:
                writer.write_messages(texts)
            else:
                writer.write_fragment(chunk)
            del chunk, texts


def _load_model(options: argparse.Namespace, inputs: InputOpener) -> CommandModel:
    """Train a model in memory on --ham and --spam or on --class, or else open --model."""
    settings = get_setting_overrides(options)
    if options.ham:
        classifier = Classifier(**settings)
        ham, spam = inputs.open_mailboxes(options.ham), inputs.open_mailboxes(options.spam)
        classifier.learn_mailboxes(ham, spam, threads=options.threads)
        return BinaryModel(classifier)
    if options.classes:
        reject_spam_options(settings)
        multi_classifier = MultiClassifier()
        mailboxes = group_mailboxes_by_class(open_class_mailboxes(options, inputs))
        multi_classifier.learn_mailboxes(mailboxes, threads=options.threads)
        return MulticlassModel(multi_classifier)
    return open_model(options.model, base=options.base, readonly=True, **settings)


def _get_last_label_paths(arguments: list[str], options: argparse.Namespace) -> list[str]:
    """Return the paths of --ham or of --spam, whichever is last in `arguments`."""
    flags = [argument[2:] for argument in arguments if argument in ("--ham", "--spam")]
    return getattr(options, flags[-1]) if flags else []


def run_score(arguments: list[str]) -> int:
    """Print the rows. Return 1 if a file was skipped, otherwise 0."""
    parser = CommandParser("score", "inbox.mbox --format csv")
    parser.add_argument("mailboxes", metavar="MAILBOX", nargs="*", help=MAILBOX_HELP)
    parser.add_argument("--format", choices=_FORMATS, help="default: table on a terminal, else tsv")
    parser.add_argument(
        "--columns", metavar="NAME,NAME", action="append",
        help=f"the columns to print, in order: {', '.join(COLUMN_NAMES)}",
    )  # fmt: skip
    parser.add_argument(
        "--sort-into", metavar="DIRECTORY", help="also write an mbox for each verdict or class"
    )
    parser.add_base_option()
    parser.add_data_options()
    parser.add_ham_spam_options()
    parser.add_class_options(has_data_option=False)
    parser.add_threads_option()
    parser.add_range_options()
    parser.add_setting_options(["threshold"])
    options = parser.parse_intermixed_args(arguments)
    has_data = has_data_file(options, "sort_into")
    has_class_mailboxes(options, "ham", "spam", "base")
    if (
        not (has_data or options.mailboxes)
        and len(paths := _get_last_label_paths(arguments, options)) > 1
    ):
        options.mailboxes = [paths.pop()]  # --ham or --spam consumed the positional MAILBOX
    if has_data == bool(options.mailboxes):
        parser.error("name a mailbox to score, or else give --data")
    if options.data == "-" and "-" in (
        *options.ham,
        *options.spam,
        *(path for _, path in options.classes),
    ):
        parser.error("standard input can be read only once")
    if bool(options.ham) != bool(options.spam):
        parser.error("--ham and --spam go together here")
    if options.ham and options.base is not None:
        parser.error("--base goes with a stored model, not with --ham and --spam")
    if options.columns:
        _parse_columns_option(options, ColumnSet())  # fail before training

    inputs = InputOpener()
    mailboxes = inputs.open_mailboxes(
        options.mailboxes, **get_byte_range(options, len(options.mailboxes))
    )
    model = _load_model(options, inputs)

    Progress.is_enabled = not sys.stdout.isatty()  # there, the rows show the progress
    layout = _build_row_layout(model, options)
    model.warn_if_undertrained()
    if has_data:
        texts = _iter_data_rows(model, layout, options)
    elif options.sort_into is not None:
        texts = _iter_sorted_rows(model, layout, mailboxes, options)
    else:
        texts = _iter_mailbox_rows(model, layout, mailboxes, options)
    pending_header = layout.header.encode()  # deferred, so a bad input prints no header
    with contextlib.closing(texts):
        for text in texts:
            sys.stdout.buffer.write(pending_header + text)
            pending_header = b""
    sys.stdout.buffer.write(pending_header)
    return inputs.exit_status
