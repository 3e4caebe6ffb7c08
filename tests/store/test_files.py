"""Model files: saving, opening, corruption, export, import and merging."""

import copy
import os
import random
import sqlite3

import pytest

from fastnb import Classifier, ModelError, Settings, models
from fastnb.model.tables import SLOT_STRUCT
from fastnb.store.sqlite import commit, format, tables
from tests.support import HAM, SPAM, build_mixed_mail
from tools.sample_mail import generate_messages, iter_random_texts, write_mbox


@pytest.mark.parametrize("max_tokens", [700, 8_000_000])
def test_file_and_memory_stores_learn_identically(tmp_path, monkeypatch, max_tokens):
    monkeypatch.setattr(commit, "_MAX_JOURNAL_LIMIT_BYTES", 25_000)
    monkeypatch.setattr(commit, "_SHARDS_PER_BATCH", 3)
    in_memory = Classifier(half_life=20, max_tokens=max_tokens)
    on_disk = Classifier.open(tmp_path / "m", create=True, half_life=20, max_tokens=max_tokens)
    for message, label in zip(*build_mixed_mail(100), strict=True):
        in_memory.learn(message, label)
        on_disk.learn(message, label)
        assert (
            on_disk.score(SPAM)
            == Classifier.open(tmp_path / "m").score(SPAM)
            == in_memory.score(SPAM)
        )
    assert on_disk.info() == in_memory.info()
    assert os.listdir(tmp_path) == ["m"]
    in_memory.save(tmp_path / "saved")
    assert list(models.export_model(tmp_path / "m")) == list(
        models.export_model(tmp_path / "saved")
    )


@pytest.mark.parametrize("max_tokens", [1, 500, 100_000])
def test_configure_evicts_down_to_max_tokens(tmp_path, max_tokens):
    in_memory = Classifier(rule="counts", pairs=False)
    in_memory.learn_many((f"strong {text}" for text in iter_random_texts(300, 500)), "ham")
    in_memory.save(tmp_path / "m")
    for classifier in (in_memory, Classifier.open(tmp_path / "m")):
        classifier.configure(max_tokens=max_tokens)
        assert (
            0.89 * max_tokens <= classifier.info().tokens == in_memory.info().tokens <= max_tokens
        )
        assert classifier.counts("strong").ham > 200


def test_large_model_loads_on_two_threads(trained_classifier, model_path, monkeypatch):
    monkeypatch.setattr(tables, "_MIN_THREADED_SHARDS", 1)
    monkeypatch.setattr(tables, "_COUNT_ROWS_PER_QUERY", 3)
    assert Classifier.open(model_path).score_many([SPAM]).tolist() == [
        trained_classifier.score(SPAM)
    ]


def test_save_replaces_only_model_file_and_requires_overwrite(
    trained_classifier, model_path, tmp_path
):
    with pytest.raises(FileExistsError):
        Classifier().save(model_path)
    (tmp_path / "inbox").write_bytes(HAM)
    with pytest.raises(ModelError, match="not a fastnb model"):
        trained_classifier.save(tmp_path / "inbox", overwrite=True)
    assert (tmp_path / "inbox").read_bytes() == HAM
    reader = Classifier.open(model_path)
    reader.score_many([SPAM])
    Classifier().save(model_path, overwrite=True)
    assert reader.score(SPAM) == Classifier().score(SPAM)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_save_preserves_owner_mode_and_symlink(
    trained_classifier, model_path, tmp_path, is_corrupt
):
    assert model_path.stat().st_mode & 0o777 == 0o600
    owner = 12345 if os.geteuid() == 0 else os.geteuid()
    os.chown(model_path, owner, -1)
    model_path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(model_path)
    if is_corrupt:
        os.truncate(model_path, 5000)
    trained_classifier.save(link, overwrite=True)
    Classifier.open(link).learn(SPAM, "spam")
    assert link.is_symlink()
    assert (model_path.stat().st_uid, model_path.stat().st_mode & 0o777) == (owner, 0o640)


def test_open_options_must_be_compatible_with_model(model_path):
    with pytest.raises(ModelError, match="half_life is 6931"):
        Classifier.open(model_path, half_life=100)
    assert (
        Classifier.open(model_path, half_life=6931.1, threshold=99).classify(SPAM).verdict
        == "unsure"
    )
    assert Classifier.open(model_path).classify(SPAM).verdict == "spam"
    with pytest.raises(ModelError, match="readonly"):
        Classifier.open(model_path, readonly=True).learn(SPAM, "spam")


def test_open_options_are_not_stored_and_configure_overrides_them(model_path, tmp_path):
    classifier = Classifier.open(model_path, threshold=99, min_messages=5)
    assert classifier.classify_many([SPAM])[0].verdict == "unsure"
    assert copy.copy(classifier).classify(SPAM).verdict == "unsure"
    classifier.configure(threshold=3)
    assert classifier.classify(SPAM).verdict == "spam"
    assert (classifier.settings.threshold, classifier.settings.min_messages) == (3, 5)
    classifier.save(tmp_path / "saved")
    for path in (model_path, tmp_path / "saved"):
        assert Classifier.open(path).settings == Settings(threshold=3)


def test_open_ham_threshold_is_clamped_to_stored_threshold(model_path):
    classifier = Classifier.open(model_path, ham_threshold=2)
    Classifier.open(model_path).configure(threshold=1)
    assert (classifier.settings.threshold, classifier.settings.ham_threshold) == (1, 1)


def test_slot_layout_matches_stored_token_layout():
    assert SLOT_STRUCT.pack(2**63 + 9, 0.5, 3) == format.TOKEN_STRUCT.pack(2**63 + 9, 0.5, 3)


def test_retraining_on_same_archive_leaves_file_unchanged(tmp_path):
    path, archive = tmp_path / "m", write_mbox(tmp_path / "spam", generate_messages("spam", 200))
    assert models.train(path, spam=archive, half_life=10) == (200, 0, 0)
    original_bytes = path.read_bytes()
    assert models.train(path, spam=archive) == (0, 0, 200)
    assert path.read_bytes() == original_bytes


def test_open_rejects_truncated_file_without_modifying_it(model_path):
    original_bytes = model_path.read_bytes()
    for length in [
        0,
        1,
        99,
        *range(100, len(original_bytes), 1237),
        len(original_bytes) - 4096,
        len(original_bytes) - 1,
    ]:
        model_path.write_bytes(original_bytes[:length])
        with pytest.raises(ModelError, match=r"damaged|not a fastnb model"):
            Classifier.open(model_path, create=True)
        assert model_path.read_bytes() == original_bytes[:length]


def test_bit_flip_is_detected_or_has_no_effect(model_path):
    Classifier.open(model_path).learn(SPAM, "ham")
    original_bytes, expected_lines = model_path.read_bytes(), list(models.export_model(model_path))
    expected_score, rng, detected_count = (
        Classifier.open(model_path).score(SPAM),
        random.Random(0),
        0,
    )
    header_offsets = [
        page + offset for page in range(0, len(original_bytes), 4096) for offset in range(0, 16, 3)
    ]
    for offset in [*range(120), *header_offsets, *rng.sample(range(len(original_bytes)), 600)]:
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[offset] ^= 1 << rng.randrange(8)
        model_path.write_bytes(corrupt_bytes)
        try:
            assert Classifier.open(model_path).score(SPAM) == expected_score
            assert list(models.export_model(model_path)) == expected_lines
        except ModelError:
            detected_count += 1
    assert detected_count > 400


@pytest.mark.parametrize(
    ("statement", "error_pattern"),
    [
        ("PRAGMA user_version = 3", "newer fastnb"),
        ("CREATE TRIGGER t AFTER INSERT ON journal BEGIN DELETE FROM ledger; END", "schema"),
        ("DELETE FROM shards WHERE id = 3", "shards"),
        ("DELETE FROM ledger WHERE identity = (SELECT min(identity) FROM ledger)", "ledger"),
    ],
)
def test_check_and_sweep_reject_modified_file(model_path, statement, error_pattern):
    with sqlite3.connect(model_path) as connection:
        connection.execute(statement)
    connection.close()
    with pytest.raises(ModelError, match=error_pattern):
        models.check(model_path)
    with pytest.raises(ModelError, match=error_pattern):
        Classifier.open(model_path).configure(max_tokens=99)


def test_export_and_import_round_trip(model_path, tmp_path):
    Classifier.open(model_path).learn("a comment", "ham", id=1)
    lines = list(models.export_model(model_path))
    models.import_model([line.replace("\n", "\r\n") for line in lines], tmp_path / "copy")
    assert list(models.export_model(tmp_path / "copy")) == lines
    assert Classifier.open(tmp_path / "copy").score(SPAM) == Classifier.open(model_path).score(SPAM)
    assert Classifier.open(tmp_path / "copy").unlearn(id=1)


@pytest.mark.parametrize(
    ("edit_lines", "error_pattern"),
    [
        (lambda lines: lines[:-1], "truncated"),
        (lambda lines: lines[:9] + lines[10:], "tokens and 120 messages came before"),
        (lambda lines: [*lines[:9], "token\t0000000000000001\tnan\t1\n", *lines[10:]], "line 10"),
        (lambda lines: [*lines[:3], *lines[4:]], "'totals' line is missing"),
        (lambda lines: ["fastnb-model\t2\n"], "newer"),
        (lambda lines: [], "not an export"),
    ],
)
def test_import_rejects_invalid_export_and_creates_no_model(
    model_path, tmp_path, edit_lines, error_pattern
):
    with pytest.raises(ModelError, match=error_pattern):
        models.import_model(edit_lines(list(models.export_model(model_path))), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_merge_sums_current_counts(tmp_path):
    paths = [tmp_path / name for name in ("a", "b")]
    sources = [Classifier.open(path, create=True, rule="counts", half_life=9) for path in paths]
    sources[0].learn_many(*build_mixed_mail(30))
    sources[1].learn_many(*build_mixed_mail(7, first_index=100))
    models.merge(paths, tmp_path / "sum")
    merged_classifier = Classifier.open(tmp_path / "sum")
    assert merged_classifier.info()[1:3] == (37, 37)
    for classifier in (None, merged_classifier, sources[1]):
        assert classifier is None or classifier.unlearn(build_mixed_mail(1, first_index=104)[0][1])
        if classifier is not merged_classifier:
            expected = sum(source.counts("the").spam for source in sources)
            assert merged_classifier.counts("the").spam == pytest.approx(expected, rel=1e-5)


def test_merge_rejects_different_settings_and_shared_messages(model_path, tmp_path):
    Classifier(pairs=False).save(tmp_path / "other")
    with pytest.raises(ModelError, match="pairs"):
        models.merge([model_path, tmp_path / "other"], tmp_path / "sum")
    Classifier.open(tmp_path / "sharing", create=True).learn_many(
        *build_mixed_mail(3, first_index=58)
    )
    with pytest.raises(ModelError, match="share 4 message"):
        models.merge([model_path, tmp_path / "sharing"], tmp_path / "sum")
