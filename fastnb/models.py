"""Operations on whole model files: train, check, back up, export, import and merge.

>>> import tempfile, fastnb
>>> with tempfile.TemporaryDirectory() as directory:
...     model = fastnb.Classifier.open(f"{directory}/model.fastnb", create=True)
...     _ = model.learn("cheap pills", "spam")
...     fastnb.models.backup(f"{directory}/model.fastnb", f"{directory}/copy.fastnb")
...     fastnb.Classifier.open(f"{directory}/copy.fastnb").info().spam_messages
1
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Unpack, cast

from fastnb.errors import ModelError
from fastnb.inputs.labelled import (
    LabelledClassMailboxes,
    LabelledMailboxes,
    group_mailboxes_by_class,
)
from fastnb.model import snapshot
from fastnb.model.changes import TrainChange, build_train_change
from fastnb.model.labels import EncodedLabels, encode_class_indices
from fastnb.model.snapshot import Snapshot
from fastnb.model.tokenising import tokenise_chunks, tokenise_labelled
from fastnb.results import ClassLabel, Learned
from fastnb.settings import DEFAULT_TIMEOUT, ClassOptions, Options, Settings, reject_spam_options
from fastnb.store.layered import layer_stores
from fastnb.store.memory import MemoryStore
from fastnb.store.sqlite import saving
from fastnb.store.sqlite.file_store import FileStore
lazy from fastnb.inputs.accounts.account import Account
lazy from fastnb.inputs.data_files.data_file import DataFile
lazy from fastnb.inputs.data_files.labelled_rows import LabelledRows
lazy from fastnb.inputs.mailboxes.mailbox import Mailboxes, Path
lazy from fastnb.store import text_format

# Takes the settings, whether the model is multiclass (None if undetermined) and its classes.
# Returns the change, and whether it is multiclass.
type _TrainingReader = Callable[
    [Settings, bool | None, Sequence[ClassLabel]], tuple[TrainChange, bool]
]


def _read_snapshot(path: Path) -> Snapshot:
    return FileStore(os.path.abspath(path), readonly=True).take_snapshot()


def train(
    path: Path,
    ham: Mailboxes = (),
    spam: Mailboxes = (),
    *,
    account: Path | Account | None = None,
    base: Path | None = None,
    again: bool = False,
    rebuild: bool = False,
    threads: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Unpack[Options],
) -> Learned:
    """Learn mail into a model file, which is created or replaced only after all mail is read.

    `base` is the path of a base model, as in `Classifier.open`.
    """

    def read_training(settings: Settings, *_: object) -> tuple[TrainChange, bool]:
        mail = LabelledMailboxes(ham, spam, account)
        drop_repeats = settings.ignores_repeats and base is None
        change = build_train_change(
            mail, pairs=settings.pairs, distinct=drop_repeats, again=again, threads=threads
        )
        _reject_empty_rebuild(mail, rebuild)
        return change, False

    return _train_file(path, read_training, False, rebuild, timeout, options, base)


def _reject_empty_rebuild(mail: LabelledMailboxes, rebuild: bool) -> None:
    if rebuild and not (mail.labels if mail.selected_indices is None else mail.selected_indices):
        raise ModelError("the mailboxes are empty, so the model was not rebuilt")


def train_classes(
    path: Path,
    mailboxes: Mapping[str, Mailboxes],
    *,
    again: bool = False,
    rebuild: bool = False,
    threads: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Unpack[ClassOptions],
) -> Learned:
    """Train a multiclass model as `train` does. `mailboxes` is keyed by class name."""

    def read_training(
        settings: Settings, _: object, stored_classes: Sequence[ClassLabel]
    ) -> tuple[TrainChange, bool]:
        mail = LabelledClassMailboxes(group_mailboxes_by_class(mailboxes, stored_classes))
        batch, conflicts = tokenise_labelled(mail, pairs=settings.pairs, threads=threads)
        _reject_empty_rebuild(mail, rebuild)
        labels = encode_class_indices(mail.labels, mail.classes)
        return TrainChange(batch, labels, again=again, conflict_descriptions=conflicts), True

    return _train_file(path, read_training, True, rebuild, timeout, cast(Options, options))


def train_on_data(
    path: Path,
    data: DataFile,
    *,
    base: Path | None = None,
    many_classes: bool = False,
    again: bool = False,
    rebuild: bool = False,
    threads: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Unpack[Options],
) -> Learned:
    """Train a model on the rows of `data`, as `train` does.

    A new model is binary if the labels are ham and spam, unless `many_classes` is set.
    """

    def read_training(
        settings: Settings, has_classes: bool | None, stored_classes: Sequence[ClassLabel]
    ) -> tuple[TrainChange, bool]:
        rows = LabelledRows(data, has_classes)
        batch = tokenise_chunks(rows.iter_chunks(), pairs=settings.pairs, threads=threads)
        if not len(batch.keys):
            raise ModelError(f"the fields of {data.name} hold no words, so nothing was learned")
        labels = rows.get_binary_labels() or encode_class_indices(
            rows.codes, rows.resolve_classes(stored_classes)
        )
        return TrainChange(batch, labels, rows.ids, again=again), isinstance(labels, EncodedLabels)

    if base is not None and many_classes:
        raise ValueError("only a spam filter can have a base")
    has_classes = False if base is not None else many_classes or None
    return _train_file(path, read_training, has_classes, rebuild, timeout, options, base)


def _resolve_settings(
    has_classes: bool | None, options: Options, stored_settings: Settings | None = None
) -> Settings:
    """Return `stored_settings` or else new settings, and reject `options` that conflict."""
    if has_classes:
        reject_spam_options(options)
        settings = stored_settings or Settings.from_class_options(**options)
    else:
        settings = stored_settings or Settings.from_options(**options)
    settings.reject_conflicts(**options)
    return settings


def _train_file(
    path: Path,
    read_training: _TrainingReader,
    has_classes: bool | None,
    rebuild: bool,
    timeout: float,
    options: Options,
    base: Path | None = None,
) -> Learned:
    """Train the file at `path`. If `has_classes` is None, the file or else the input decides."""
    path = os.path.abspath(path)
    is_new = rebuild or not os.path.exists(path)
    store = FileStore(path, readonly=False, timeout=timeout, has_classes=has_classes)
    base_store = None
    if base is not None:
        base_store = FileStore(
            os.path.abspath(base), readonly=True, timeout=timeout, has_classes=False
        )
        base_store.get_settings_and_totals()  # rejects an invalid base before mail is read
        layer_stores(store, base_store)
    settings, totals = (None, None) if is_new else store.get_settings_and_totals()
    has_classes = settings.has_classes if settings else has_classes
    change, has_classes = read_training(
        _resolve_settings(has_classes, options, settings),
        has_classes,
        (totals and totals.labels) or (),
    )
    # Another process may write a model of the other kind to `path` at any time.
    store = FileStore(path, readonly=False, timeout=timeout, has_classes=has_classes)
    if is_new:
        new_store = MemoryStore(Snapshot.create_empty(_resolve_settings(has_classes, options)))
        result = layer_stores(new_store, base_store).apply_change(change)
        if rebuild:
            saving.save_snapshot(path, new_store.detach_snapshot(), overwrite=True, timeout=timeout)
        if rebuild or saving.create_model_file(path, new_store.detach_snapshot, timeout):
            return result
        store.get_settings().reject_conflicts(**options)  # another process created it first
    return layer_stores(store, base_store).apply_change(change)


def check(path: Path) -> None:
    """Verify a whole model, and raise ModelError if it is corrupt."""
    _read_snapshot(path)


def backup(path: Path, copy: Path, *, overwrite: bool = False) -> None:
    """Verify a model and write a snapshot to `copy`, even while either file is in use."""
    saving.save_snapshot(os.path.abspath(copy), _read_snapshot(path), overwrite=overwrite)


def export_model(path: Path) -> Iterator[str]:
    """Return the model as lines of text."""
    return text_format.export_lines(_read_snapshot(path))


def import_model(lines: Iterable[str], path: Path, *, overwrite: bool = False) -> None:
    """Create a model from the `lines` of an export."""
    saving.save_snapshot(
        os.path.abspath(path), text_format.import_lines(lines), overwrite=overwrite
    )


def merge(sources: Sequence[Path], path: Path, *, overwrite: bool = False) -> None:
    """Write the sum of the models `sources`, which must have equal settings and no common mail."""
    if not sources:
        raise ValueError("there are no models to merge")
    merged_snapshot = snapshot.merge_snapshots([_read_snapshot(source) for source in sources])
    saving.save_snapshot(os.path.abspath(path), merged_snapshot, overwrite=overwrite)
