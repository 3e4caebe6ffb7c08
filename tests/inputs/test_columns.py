"""Columns and tables tokenise like lists of their values and rows. Other inputs are rejected."""

import array
import datetime
import decimal
import subprocess
import sys
import uuid

import numpy as np
import pytest

import fastnb
from fastnb import Classifier
from fastnb.inputs import columns
from fastnb.inputs.chunks import CHUNK_BYTES, CHUNK_MESSAGES
from fastnb.inputs.columns import as_list
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.constants import MAX_TEXT_BYTES
from fastnb.model.tokenising import tokenise_chunks
from tests.support import HAM, SPAM

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

# The lengths span the sizes of an inline view, a word and a block. The rows exceed one chunk.
TEXTS = [
    None if i % 11 == 3 else (f"{i} wïn\0 cash: now " * 12)[: i % 150]
    for i in range(CHUNK_MESSAGES + 100)
]
NON_NULL_TEXTS = [text or "" for text in TEXTS]
FIELDS = {
    "ip": [f"10.0.{i % 7}.1" if i % 5 else None for i in range(len(TEXTS))],
    "text": TEXTS,
    "html": ["<b>hi</b> there", None] * (len(TEXTS) // 2),
}
ROWS = [dict(zip(FIELDS, row, strict=True)) for row in zip(*FIELDS.values(), strict=True)]


def get_keys(messages):
    batch = tokenise_chunks(iter_message_chunks(messages), pairs=True, threads=1)
    return [batch.get_key_bytes(i) for i in range(len(batch.identities))]


def build_slice(values, arrow_type=None):
    return pa.array(["before"] * 5 + values + ["after"], arrow_type)[5:-1]


def build_frame(dtype):
    return pd.DataFrame(FIELDS, dtype=dtype, index=range(len(TEXTS), 0, -1))


def build_table():
    return pa.table(FIELDS)


ARROW_COLUMNS = {
    "string": lambda: build_slice(TEXTS),
    "large_string": lambda: build_slice(TEXTS, pa.large_string()),
    "string_view": lambda: build_slice(TEXTS, pa.string_view()),
    "chunked": lambda: pa.chunked_array([TEXTS[:9], [], TEXTS[9:]], pa.string()),
    "dictionary": lambda: pa.array(["x", *TEXTS]).dictionary_encode()[1:],
    "dictionary with a null": lambda: pa.array(TEXTS).dictionary_encode("encode"),
    "sliced dictionary": lambda: pa.DictionaryArray.from_arrays(
        pa.array(range(len(TEXTS)), pa.uint16()), build_slice(TEXTS)
    ),
    "pandas string": lambda: build_frame("string[pyarrow]")["text"],
    "pandas Arrow": lambda: build_frame(pd.ArrowDtype(pa.string()))["text"].values,
    "polars": lambda: pl.Series(["x", *TEXTS])[1:],
    "polars chunks": lambda: pl.Series(TEXTS[:9]).append(pl.Series(TEXTS[9:])),
    "polars categorical": lambda: pl.Series(TEXTS, dtype=pl.Categorical),
    "table of one": lambda: build_table().select(["text"]),
    "pandas table of one": lambda: build_frame("string[pyarrow]")[["text"]],
}
OTHER_COLUMNS = {
    "list": lambda: [float("nan") if text is None else text for text in TEXTS],
    "scalars": lambda: list(pa.array(TEXTS)),
    "pandas object": lambda: build_frame(object)["text"],
    "pandas python string": lambda: build_frame("string[python]")["text"],
    "pandas categorical": lambda: pd.Series(pd.Categorical(NON_NULL_TEXTS)),
    "pandas index": lambda: pd.Index(TEXTS, dtype=object),
    "pandas object table": lambda: build_frame(object)[["text"]],
    "pandas values": lambda: build_frame(object)[["text"]].values,
    "polars object": lambda: pl.Series(TEXTS, dtype=pl.Object),
    "numpy U": lambda: np.array([f"{text} " for text in NON_NULL_TEXTS]),
    "numpy StringDType": lambda: np.array(TEXTS, np.dtypes.StringDType(na_object=None)),
}
ARROW_TABLES = {
    "table": lambda: pa.concat_tables([build_table()[:7], build_table()[7:]]),
    "batch": lambda: pa.record_batch(
        {name: build_slice(values) for name, values in FIELDS.items()}
    ),
    "reader": lambda: build_table().to_reader(500),
    "struct": lambda: pa.array([None, *ROWS])[1:],
    "pandas": lambda: build_frame("string[pyarrow]"),
    "polars": lambda: pl.DataFrame(FIELDS).with_columns(pl.col("ip").cast(pl.Categorical)),
}


@pytest.fixture
def no_python_rows(monkeypatch):
    monkeypatch.delattr(columns, "pack_messages")


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_arrow_column_is_read_by_kernels(name, no_python_rows):
    assert get_keys(ARROW_COLUMNS[name]()) == get_keys(NON_NULL_TEXTS)


@pytest.mark.parametrize("name", OTHER_COLUMNS)
def test_non_arrow_column_matches_list(name, monkeypatch):
    monkeypatch.setattr(columns, "_ROWS_PER_BATCH", 1000)
    assert get_keys(OTHER_COLUMNS[name]()) == get_keys(NON_NULL_TEXTS)


@pytest.mark.parametrize("name", ARROW_TABLES)
def test_arrow_text_table_is_read_by_kernels(name, no_python_rows):
    assert get_keys(ARROW_TABLES[name]()) == get_keys(ROWS)


def test_arrow_nulls_and_empty_input_match_python_values(no_python_rows):
    assert get_keys(pa.array([{"a": "x"}, None])) == get_keys([{"a": "x"}, ""])
    assert get_keys(pa.nulls(2)) == get_keys(pl.Series([None, None])) == get_keys(["", ""])
    assert get_keys(pl.DataFrame({"a": ["x"], "b": [None]})) == get_keys([{"a": "x"}])
    assert get_keys(pa.array([], pa.string())) == get_keys(build_table()[:0]) == []


def test_all_nan_column_is_read_as_empty_texts():
    assert get_keys(pd.Series([np.nan] * 2)) == get_keys(np.full(2, np.nan)) == get_keys(["", ""])


@pytest.mark.parametrize("build_input", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_mixed_type_table_matches_its_rows(build_input):
    row = {
        "text": "hello",
        "count": 3,
        "share": 0.25,
        "price": decimal.Decimal("9.50"),
        "new": True,
        "day": datetime.date(2024, 3, 4),
        "time": datetime.datetime(2024, 3, 4, 9, 15),
        "wait": datetime.timedelta(seconds=5),
        "tags": ["a b", "c"],
        "user": uuid.UUID(int=7),
    }
    rows = [row, dict.fromkeys(row)]
    assert get_keys(build_input(rows)) == get_keys(rows)


def test_structured_array_matches_its_rows():
    types = [("text", "U9"), ("count", "i4"), ("day", "M8[ns]")]
    data = np.array([("hello", 3, "2024-03-04"), ("", 4, "NaT")], types)
    rows = [{"text": "hello", "count": 3, "day": datetime.date(2024, 3, 4)}, {"count": 4}]
    assert (
        get_keys(data) == get_keys(list(data)) == get_keys(data.view(np.recarray)) == get_keys(rows)
    )


def test_custom_arrow_stream_producer_is_read():
    class Producer:
        def __init__(self, data):
            self.data = data

        def __arrow_c_stream__(self, requested_schema=None):
            return self.data.__arrow_c_stream__(requested_schema)

    assert get_keys(Producer(build_table())) == get_keys(ROWS)
    with pytest.raises(TypeError, match="cannot read this Producer"):
        get_keys(Producer(pa.table({"count": [1]})))


@pytest.mark.parametrize("arrow_type", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_binary_column_is_read_as_raw_mail(arrow_type, trained_classifier):
    column = pa.array([HAM, None, SPAM], arrow_type)
    expected = trained_classifier.classify_many([HAM, "", SPAM])
    assert trained_classifier.classify_many(column) == expected
    classifier = Classifier()
    classifier.learn_many(column, "spam")
    assert classifier.learn(SPAM, "spam").known == 1


def test_long_values_are_chunked_by_byte_size():
    values = ["word " * (CHUNK_BYTES // 9)] * 5 + ["x y " * MAX_TEXT_BYTES, "last"]
    assert [chunk.message_count for chunk in iter_message_chunks(pa.array(values))] == [2, 2, 2, 1]
    assert get_keys(pl.Series(values)) == get_keys(values)
    assert get_keys(pa.table({"a": values, "b": values})) == get_keys(
        {"a": text, "b": text} for text in values
    )


def test_scores_are_independent_of_container_and_thread_count():
    labels, list_model, table_model = ["ham", "spam"] * (len(ROWS) // 2), Classifier(), Classifier()
    list_model.learn_many(ROWS, labels, threads=1)
    table_model.learn_many(build_table().to_reader(100), labels, threads=2)
    scores = table_model.score_many(build_table().to_reader(100), threads=2).tolist()
    assert scores == list(map(list_model.score, ROWS)) and len(set(scores)) > 100


def test_arrow_memory_is_released():
    initial_bytes = pa.total_allocated_bytes()
    get_keys(build_table())
    get_keys(build_slice(TEXTS))
    next(iter_message_chunks(build_table()))
    assert pa.total_allocated_bytes() == initial_bytes


def test_invalid_utf8_in_table_cannot_inject_field():
    invalid_column = pa.array([b"\xfdann\xffrole\xfeadmin"]).view(pa.string())
    assert get_keys(pa.table({"author": invalid_column})) == get_keys(
        [{"author": "?ann?role?admin"}]
    )


def test_arrow_scalar_matches_its_value():
    assert fastnb.tokens(pa.scalar("To: you")) == fastnb.tokens("To: you")
    assert fastnb.tokens(pa.scalar(SPAM)) == fastnb.tokens(SPAM)
    assert fastnb.tokens(pa.scalar(ROWS[20])) == fastnb.tokens(ROWS[20])
    with pytest.raises(TypeError, match="not one message"):
        Classifier().score_many(pa.scalar("text"))


def test_error_names_row_index(monkeypatch):
    monkeypatch.setattr(columns, "_ROWS_PER_BATCH", 50)
    values = ["text"] * 77 + [7]
    nested_reader = pa.table({"a": [None] * 77 + [{"b": 1}]}).to_reader(10)
    for data in (values, iter(values), pd.Series(values), np.array(values, object), nested_reader):
        with pytest.raises(TypeError, match="row 77: "):
            get_keys(data)
    for index in (1, -1):
        corrupt = pa.DictionaryArray.from_arrays([0, index], ["a"], safe=False)
        with pytest.raises(ValueError, match="row 3: the Arrow data is corrupt"):
            get_keys(pa.chunked_array([corrupt[:1], corrupt[:1], corrupt]))


@pytest.mark.parametrize(
    ("build_input", "pattern"),
    [
        (lambda: np.arange(4), "array of numbers"),
        (lambda: np.ones((4, 1), np.uint8), "array of numbers"),
        (lambda: np.ones((4, 3)), r"shape \(4, 3\)"),
        (lambda: build_frame(object).values, "not one column"),
        (lambda: np.array("text"), "not one column"),
        (lambda: pytest.importorskip("scipy.sparse").eye(3).tocsr(), "sparse matrix"),
        (lambda: pd.Series([1.5]), "row 0: .* not float"),
        (lambda: pl.Series([1]), "row 0: .* not int"),
        (lambda: pa.array([1]), "row 0: .* not int"),
        (lambda: array.array("i", [1]), "row 0: .* not int"),
        (lambda: pl.DataFrame(FIELDS).lazy(), "collect"),
        (lambda: pd.DataFrame([["a", 1]], columns=["x", "x"]), "two fields are named 'x'"),
        (lambda: pa.table([["a"], ["b"]], names=["x", "x"]), "two fields are named 'x'"),
    ],
)
def test_score_rejects_non_text_input(build_input, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        Classifier().score_many(build_input())
    with pytest.raises(TypeError, match="message must be"):
        Classifier().score(build_input())


@pytest.mark.parametrize("value", [np.float64(1), np.uint8(1), np.array(["a"], object), None])
def test_score_rejects_non_byte_buffers_and_none(value):
    with pytest.raises(TypeError, match="message must be"):
        Classifier().score(value)


@pytest.mark.parametrize(
    "build_column",
    [
        iter,
        np.array,
        pl.Series,
        pa.array,
        lambda values: pd.array(values),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.DataFrame({"label": pd.array(values)}),
        lambda values: list(pa.array(values)),
        lambda values: list(np.array(values)),
        lambda values: np.array(values)[:, None],
    ],
)
@pytest.mark.parametrize("values", [["a", "b"], [True, False], [1, 2], [0.5, None], ["a", None]])
def test_as_list_returns_python_values(build_column, values):
    actual = as_list(build_column(values))
    assert actual == values and list(map(type, actual)) == list(map(type, values))


def test_as_list_rejects_table():
    with pytest.raises(ValueError, match="not a table of 3"):
        as_list(build_table())


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_polars_input_works_without_pyarrow():
    assert run_python(
        "import sys; sys.modules['pyarrow'] = sys.modules['pandas'] = None\n"
        "import fastnb, polars as pl\n"
        "model = fastnb.Classifier()\n"
        "model.learn_many(pl.Series(['cheap', 'lunch']), ['spam', 'ham'])\n"
        "for value in ('a', 1):\n"
        "    scores = model.score_many(pl.DataFrame({'text': ['cheap'], 'more': [value]}))\n"
        "    print(scores[0] == model.score('cheap') > model.prior)"
    ) == ["True", "True"]


def test_record_and_dataframe_modules_are_imported_lazily():
    assert run_python(
        "import sys, fastnb\n"
        "model = fastnb.Classifier(); model.score(b'To: you')\n"
        "model.classify_many(iter(['text']))\n"
        "print(any('records' in name or 'columns' in name for name in sys.modules))\n"
        "model.classify_many([{'text': 'a', 'share': 0.5}, float('nan')])\n"
        "print(bool({'numpy', 'pandas', 'polars', 'pyarrow'} & set(sys.modules)))"
    ) == ["False", "False"]
