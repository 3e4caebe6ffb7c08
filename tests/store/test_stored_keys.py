"""The names in model files and exports, as literals, so that a rename cannot change them."""

import contextlib
import json
import sqlite3

import pytest

from fastnb import Classifier, MultiClassifier, models
from tests.support import HAM, SPAM

HEADER_KEYS = [
    "tokeniser", "settings", "totals", "salt", "generation", "first_shard", "shards",
    "journal_rows", "journal_bytes", "journal_checksum", "ledger_checksum", "history",
]  # fmt: skip
SETTINGS_KEYS = [
    "half_life", "rule", "alpha", "pairs", "presence",
    "threshold", "ham_threshold", "min_messages", "max_tokens",
]  # fmt: skip
BINARY_TOTALS_KEYS = ["ham", "spam", "vocabulary", "scores", "has_texts"]
MULTICLASS_TOTALS_KEYS = ["labels", "classes", "vocabulary", "scores", "has_texts"]
CLASS_TOTALS_KEYS = ["learned", "clock", "epoch", "messages", "tokens"]
EXPORT_LINE_TYPES = ["fastnb-model", "tokeniser", "settings", "totals", "token", "message", "end"]
COLUMNS_BY_TABLE = {
    "header": ["json", "checksum"],
    "shards": ["id", "entries", "checksum"],
    "journal": ["id", "entries", "checksum"],
    "ledger": ["identity", "entry"],
}

pytestmark = pytest.mark.parametrize("rule", ["adaptive", "counts", "classes"])


@pytest.fixture
def path(tmp_path, rule):
    classifier = MultiClassifier() if rule == "classes" else Classifier(rule=rule)
    classifier.learn_many([HAM, SPAM], ["ham", "spam"])
    classifier.save(tmp_path / "model")
    return tmp_path / "model"


def query_column(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return [value for (value,) in connection.execute(statement)]


def assert_settings_and_totals_keys(settings, totals, rule):
    assert (list(settings), settings["rule"]) == (SETTINGS_KEYS, rule)
    if rule == "classes":
        expected_keys, class_totals = MULTICLASS_TOTALS_KEYS, totals["classes"]
    else:
        expected_keys, class_totals = BINARY_TOTALS_KEYS, [totals["ham"], totals["spam"]]
    assert list(totals) == expected_keys
    assert list(map(list, class_totals)) == [CLASS_TOTALS_KEYS] * 2


def test_schema_has_documented_tables_and_columns(path):
    actual = {
        table: query_column(path, f"SELECT name FROM pragma_table_info('{table}')")
        for table in query_column(path, "SELECT name FROM sqlite_master")
    }
    assert actual == COLUMNS_BY_TABLE
    assert query_column(path, "PRAGMA application_id") == [int.from_bytes(b"fsNB")]


def test_header_has_documented_keys(path, rule):
    (header,) = map(json.loads, query_column(path, "SELECT json FROM header"))
    assert list(header) == HEADER_KEYS
    assert list(map(type, header["history"])) == [float, int, int]
    assert_settings_and_totals_keys(header["settings"], header["totals"], rule)


def test_export_has_documented_line_types_and_keys(path, rule):
    fields_by_type = dict(line.split("\t", 1) for line in models.export_model(path))
    assert list(fields_by_type) == EXPORT_LINE_TYPES
    settings, totals = (json.loads(fields_by_type[name]) for name in ("settings", "totals"))
    assert_settings_and_totals_keys(settings, totals, rule)
