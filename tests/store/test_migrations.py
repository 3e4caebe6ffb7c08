"""Models and exports that the first release wrote. The fixtures are never regenerated.

Both learned `build_mixed_mail(15)`. `journal` then made seven small changes, which are still in its
journal: two texts with ids, one without, SPAM as ham and then as spam, an unlearning, and HAM.
`forms` learned each .eml file of the mail forms as spam.
"""

import contextlib
import shutil
import sqlite3

import pytest

from fastnb import Classifier, models
from tests.support import FIXTURES, HAM, MAIL_FORMS, SPAM, build_mixed_mail

RELEASE_DIRECTORY = FIXTURES / "release-1"
MODEL_NAMES = ["format-1", "journal"]


def read_expected_export(name):
    """Return the released export, plus two zero scores for familiarity and `has_texts`."""
    new_fields = f', 0.0, 0.0], "has_texts": {"true" if name == "journal" else "false"}}}\n'
    text = (RELEASE_DIRECTORY / f"{name}.txt").read_text().replace("]}\n", new_fields)
    return drop_tokeniser_line(text.splitlines(keepends=True))


def drop_tokeniser_line(lines):
    """Drop the `tokeniser` line, which depends on the release that wrote the export."""
    return [line for line in lines if not line.startswith("tokeniser")]


def query_scalar(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchone()[0]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_released_model_is_read_completely_and_not_modified(tmp_path, name):
    path = shutil.copy(RELEASE_DIRECTORY / f"{name}.fastnb", tmp_path)
    assert drop_tokeniser_line(models.export_model(path)) == read_expected_export(name)
    verdicts = [Classifier.open(path).classify(message).verdict for message in (HAM, SPAM)]
    assert verdicts == ["ham", "spam"]
    assert (tmp_path / f"{name}.fastnb").read_bytes() == (
        RELEASE_DIRECTORY / f"{name}.fastnb"
    ).read_bytes()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_released_export_is_imported_completely(tmp_path, name):
    models.import_model(
        (RELEASE_DIRECTORY / f"{name}.txt").read_text().splitlines(), tmp_path / "m"
    )
    assert drop_tokeniser_line(models.export_model(tmp_path / "m")) == read_expected_export(name)


def test_first_change_migrates_file_without_data_loss(tmp_path):
    path = shutil.copy(RELEASE_DIRECTORY / "journal.fastnb", tmp_path)
    reader, writer = Classifier.open(path), Classifier.open(path)
    messages = [HAM, SPAM, "cheap pills"]
    expected = reader.classify_many(messages)
    assert [result.verdict for result in expected] == ["ham", "spam", "spam"]  # as in release 1
    assert (
        query_scalar(path, "PRAGMA user_version"),
        query_scalar(path, "SELECT count(*) FROM journal"),
    ) == (
        1,
        7,
    )
    writer.configure(min_messages=10)
    assert query_scalar(path, "PRAGMA user_version") == 2
    assert drop_tokeniser_line(models.export_model(path)) == read_expected_export("journal")
    assert reader.classify_many(messages) == expected

    assert writer.learn_many(*build_mixed_mail(16)) == (3, 0, 29)
    assert writer.learn("see you at the rehearsal", "ham", id="note").known
    assert reader.counts("sale").spam > 0
    assert writer.unlearn(id=7) and writer.unlearn(SPAM)
    assert reader.counts("sale") == (0, 0)
    models.check(path)


def test_ledger_recognises_legacy_identities(tmp_path):
    classifier = Classifier.open(shutil.copy(RELEASE_DIRECTORY / "forms.fastnb", tmp_path))
    mails = [path.read_bytes() for path in sorted(MAIL_FORMS.glob("*.eml"))]
    assert classifier.learn_many(mails, "spam") == (0, 0, len(mails))
    assert classifier.learn_many(mails[::2], "ham") == (0, len(mails[::2]), 0)
    assert all(map(classifier.unlearn, mails))
    assert classifier.info()[1:3] == (0, 0)
    assert not any(
        line.startswith("message") for line in models.export_model(tmp_path / "forms.fastnb")
    )
