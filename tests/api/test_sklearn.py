import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import check_estimator

from fastnb import Classifier, MultiClassifier
from fastnb.kernels.abi.hyperparameters import ADAPTIVE_PARAMS
from fastnb.sklearn import FastNBClassifier
from tests.support import HAM, SPAM, build_mixed_mail

MAILS, LABELS = build_mixed_mail(50)


def generate_ambiguous_texts(class_priors, count=900, seed=0):
    """Return texts and class codes with overlapping vocabularies, many near the boundary."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(len(class_priors), count, p=class_priors)
    words = rng.normal(codes[:, None] * 6, 8, (count, 8)).round().astype(int) + 100
    return [" ".join(f"w{word}" for word in row) for row in words], codes


TEXTS, CODES = generate_ambiguous_texts([0.5, 0.5])
UNSEEN_TEXTS, _ = generate_ambiguous_texts([0.5, 0.5], seed=1)
THREE_CLASS_DATA = generate_ambiguous_texts([0.4, 0.3, 0.3])
# The binary classifier under each rule, and the multiclass classifier.
MODEL_OPTIONS = [{}, {"rule": "counts"}, {"spam_label": None}]
for_each_model = pytest.mark.parametrize("options", MODEL_OPTIONS, ids=str)


def to_labels(codes, *names):
    return np.array(names)[codes]


# scikit-learn's estimator checks


class NumericAdapter(FastNBClassifier):
    """Converts each row to a record of bins, since the checks pass only numeric arrays."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = True, False
        return tags

    def _to_records(self, X):
        rows = check_array(X, ensure_all_finite=False)
        records = [
            {f"f{i}": [f"{step}:{value // step}" for step in (0.5, 2)] for i, value in row}
            for row in map(enumerate, rows.astype(float).tolist())
        ]
        return pd.DataFrame(records)

    def _check_columns(self, X, *, reset):
        super()._check_columns(X.set_axis(range(X.shape[1]), axis=1), reset=reset)

    def _learn_batch(self, X, labels, sample_weight):
        return super()._learn_batch(self._to_records(X), labels, sample_weight)

    def _compute_scores(self, X):
        return super()._compute_scores(self._to_records(X))


EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "the adaptive rule gives a repeated row a smaller update, so weights differ from repeats"
    ),
}


@for_each_model
def test_estimator_passes_scikit_learn_checks(options):
    expected = {} if options.get("rule") == "counts" else EXPECTED_FAILURES
    results = check_estimator(NumericAdapter(**options), on_fail=None, on_skip=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failures.keys() == expected.keys(), failures
    skipped_checks = {r["check_name"] for r in results if r["status"] == "skipped"}
    assert skipped_checks <= {
        "check_array_api_input"
    }  # needs SCIPY_ARRAY_API before SciPy is imported
    assert len(results) > 50


# Labels


@pytest.mark.parametrize(
    ("ham", "spam", "options"),
    [
        (0, 1, {}),
        (0.0, 1.0, {}),
        (False, True, {}),
        (-1, 1, {}),
        ("ham", "spam", {}),
        ("ham", "SPAM", {}),
        ("ok", "junk", {"spam_label": "junk"}),
        (1, 0, {"spam_label": 0}),
    ],
)
def test_threshold_applies_to_spam_label(ham, spam, options):
    reference = Classifier()
    reference.learn_many(TEXTS, CODES)
    log_odds = reference.score_many(UNSEEN_TEXTS)
    model = FastNBClassifier(threshold=1, **options).fit(TEXTS, to_labels(CODES, ham, spam))
    assert ((log_odds > 0) & (log_odds <= 1)).any()
    assert model.predict(UNSEEN_TEXTS).tolist() == [
        spam if score > 1 else ham for score in log_odds
    ]
    assert (
        model.decision_function(UNSEEN_TEXTS).tolist()
        == (log_odds if spam > ham else -log_odds).tolist()
    )


@pytest.mark.parametrize("names", [("ok", "junk"), (1, 2), ("ham", "spam", "unsure")])
def test_threshold_requires_identifiable_spam_label(names):
    texts, labels = ["a b", "c d", "e f"][: len(names)], list(names)
    with pytest.raises(ValueError, match="set spam_label"):
        FastNBClassifier(threshold=1).fit(texts, labels)
    with pytest.raises(ValueError, match="set spam_label"):
        FastNBClassifier().fit(texts, labels).set_params(threshold=1).predict(texts)


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_binary_scores_are_independent_of_label_names(rule):
    first = FastNBClassifier(rule=rule).fit(TEXTS, to_labels(CODES, "a", "b"))
    second = FastNBClassifier(rule=rule).fit(TEXTS, to_labels(CODES, "z", "b"))
    assert (first.decision_function(UNSEEN_TEXTS) == -second.decision_function(UNSEEN_TEXTS)).all()
    assert ((first.predict(UNSEEN_TEXTS) == "b") == (second.predict(UNSEEN_TEXTS) == "b")).all()


def test_multiclass_fit_matches_multiclassifier():
    texts, codes = THREE_CLASS_DATA
    model, reference = (
        FastNBClassifier().fit(texts, to_labels(codes, 7.0, -2.0, 3.0)),
        MultiClassifier(),
    )
    model_codes = model.codes_[[2, 0, 1]]
    reference.learn_many(texts, model_codes[codes])
    assert model.classes_.tolist() == [-2, 3, 7]
    expected = reference.log_probabilities_many(UNSEEN_TEXTS, model.codes_)
    assert model.predict_log_proba(UNSEEN_TEXTS) == pytest.approx(expected, abs=1e-6)
    assert model.score(texts, to_labels(codes, 7.0, -2.0, 3.0)) > 0.6


def test_prediction_methods_agree():
    model = FastNBClassifier().fit(MAILS, LABELS)
    log_odds, probabilities = model.decision_function([HAM, SPAM]), model.predict_proba([HAM, SPAM])
    assert model.predict([HAM, SPAM]).tolist() == ["ham", "spam"]
    assert np.log(probabilities[:, 1] / probabilities[:, 0]) == pytest.approx(log_odds)
    assert model.decision_function(np.array([[HAM], [SPAM]], object)).tolist() == log_odds.tolist()
    assert model.fit(MAILS, LABELS[::-1]).predict([SPAM]).tolist() == ["ham"]


# Weights


@for_each_model
def test_class_weight_multiplies_odds(options):
    unweighted = FastNBClassifier(**options).fit(TEXTS, CODES)
    weighted = FastNBClassifier(class_weight={1: 5}, **options).fit(TEXTS, CODES)
    shift = weighted.decision_function(UNSEEN_TEXTS) - unweighted.decision_function(UNSEEN_TEXTS)
    assert shift == pytest.approx(np.log(5))
    assert weighted.predict(UNSEEN_TEXTS).mean() > unweighted.predict(UNSEEN_TEXTS).mean() + 0.05


@pytest.mark.parametrize("data", [(TEXTS, CODES), THREE_CLASS_DATA], ids=["spam", "three"])
def test_per_class_sample_weights_match_class_weights(data):
    texts, codes = data
    by_class = FastNBClassifier(class_weight={1: 4}).fit(texts, codes)
    by_row = FastNBClassifier().fit(texts, codes, np.where(codes == 1, 4, 1) / 1024)
    assert by_row.predict_proba(UNSEEN_TEXTS) == pytest.approx(by_class.predict_proba(UNSEEN_TEXTS))


@for_each_model
def test_larger_sample_weight_decides_conflicting_rows(options):
    texts, codes = [*TEXTS, "kumquat", "kumquat"], [*CODES, 0, 1]
    log_odds = [
        FastNBClassifier(**options)
        .fit(texts, codes, [1] * len(TEXTS) + last_weights)
        .decision_function(["kumquat"])[0]
        for last_weights in ([9, 1], [1, 9])
    ]
    assert log_odds[0] < 0 < log_odds[1]


@for_each_model
def test_balanced_weights_raise_minority_recall_and_keep_majority_recall(options):
    training_data, (texts, codes) = (
        generate_ambiguous_texts([0.9, 0.1], 3000),
        generate_ambiguous_texts([0.5, 0.5], seed=1),
    )
    models = (FastNBClassifier(class_weight=weight, **options) for weight in (None, "balanced"))
    unweighted_recall, balanced_recall = (
        recall_score(codes, model.fit(*training_data).predict(texts), average=None)
        for model in models
    )
    assert balanced_recall[1] > unweighted_recall[1] + 0.05 and balanced_recall[0] > 0.4


def test_balanced_weights_cancel_only_clamped_prior():
    """The prior odds are clamped, so cancelling the class ratio would misclassify most ham."""
    texts, codes = generate_ambiguous_texts([0.97, 0.03], 3000)
    balanced = FastNBClassifier(class_weight="balanced").fit(texts, codes)
    unweighted = FastNBClassifier().fit(texts, codes)
    shift = balanced.decision_function(UNSEEN_TEXTS) - unweighted.decision_function(UNSEEN_TEXTS)
    assert shift == pytest.approx(-np.log(ADAPTIVE_PARAMS.min_odds / ADAPTIVE_PARAMS.odds_scale))


def test_balanced_weights_have_no_effect_on_equal_classes():
    balanced = FastNBClassifier(class_weight="balanced").fit(MAILS, LABELS)
    unweighted = FastNBClassifier().fit(MAILS, LABELS)
    assert (balanced.decision_function(MAILS) == unweighted.decision_function(MAILS)).all()


# Incremental learning


def test_partial_fit_matches_fit():
    batch = FastNBClassifier(rule="counts", class_weight="balanced")
    incremental, weights = clone(batch), 1 + np.arange(len(MAILS)) % 4
    batch.fit(MAILS, LABELS, weights)
    for mail, label, weight in zip(MAILS, LABELS, weights, strict=True):
        incremental.partial_fit([mail], [label], classes=["ham", "spam"], sample_weight=[weight])
    assert incremental.decision_function(MAILS).tolist() == batch.decision_function(MAILS).tolist()


def test_partial_fit_accepts_class_first_seen_in_later_batch():
    model, texts = FastNBClassifier(), {"c": "late parcel", "a": "my invoice", "b": "new password"}
    model.partial_fit([texts["c"]], ["c"], classes=["a", "b", "c"])
    assert model.predict_proba(["anything"]).tolist() == [[0, 0, 1]]
    assert np.isfinite(model.decision_function(["anything"])).all()
    for label in "bacabc":
        model.partial_fit([texts[label]], [label])
    assert model.predict(list(texts.values())).tolist() == list(texts)


def test_failed_partial_fit_leaves_model_unchanged():
    model = FastNBClassifier(class_weight="balanced").partial_fit(TEXTS, CODES)
    expected = model.predict_proba(UNSEEN_TEXTS)
    for pattern, arguments in {
        "label 2 is not one of": (["a"], [2]),
        "at first": (["a"], [1], [0, 1, 2]),
        "1 messages but 2 labels": (["a"], [1, 1]),
    }.items():
        with pytest.raises(ValueError, match=pattern):
            model.partial_fit(*arguments)
    assert (model.predict_proba(UNSEEN_TEXTS) == expected).all()
    with pytest.raises(ValueError, match="classes="):
        FastNBClassifier().partial_fit(["a"], [1])


def test_counts_rule_is_independent_of_row_order():
    texts, labels = build_mixed_mail(200)
    rows = sorted(zip(labels, texts, strict=True))
    interleaved = FastNBClassifier(rule="counts").fit(texts, labels)
    by_label = FastNBClassifier(rule="counts").fit([row[1] for row in rows], sorted(labels))
    assert (
        interleaved.decision_function(texts).tolist() == by_label.decision_function(texts).tolist()
    )


# Input types and scikit-learn utilities


@pytest.mark.parametrize("build_column", [np.array, pd.Series, pl.Series, pa.array, tuple])
def test_column_input_matches_list(build_column):
    labels = to_labels(CODES, "bad", "good").tolist()
    expected = FastNBClassifier().fit(TEXTS, labels).predict_proba(UNSEEN_TEXTS)
    model = FastNBClassifier().fit(build_column(TEXTS), build_column(labels))
    assert (model.predict_proba(build_column(UNSEEN_TEXTS)) == expected).all()


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_table_input_matches_records(build_table):
    columns = {"text": TEXTS, "author": to_labels(CODES, "ann", "bob").tolist()}
    records = pa.table(columns).to_pylist()
    expected = FastNBClassifier().fit(records, CODES).decision_function(records)
    model = FastNBClassifier().fit(build_table(columns), CODES)
    assert (model.decision_function(build_table(columns)) == expected).all()
    assert cross_val_score(FastNBClassifier(), build_table(columns), CODES).mean() > 0.95
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(build_table({"text": TEXTS, "writer": columns["author"]}))


def test_estimator_works_in_pipeline_and_grid_search():
    texts, labels = np.array([mail.decode() for mail in MAILS]), np.array(LABELS) == "spam"
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), FastNBClassifier())
    search = GridSearchCV(
        pipeline, {"fastnbclassifier__alpha": [0.1, 1]}, n_jobs=2, scoring="roc_auc"
    )
    assert search.fit(texts, labels).best_score_ > 0.99
    assert cross_val_score(FastNBClassifier(), MAILS, LABELS).mean() > 0.95


@pytest.mark.parametrize("data", [(TEXTS, CODES), THREE_CLASS_DATA], ids=["two", "three"])
def test_estimator_supports_calibration_cross_validation_and_pickle(data):
    texts, labels = data[0], to_labels(data[1], "c", "a", "b")
    classes = np.unique(labels)
    probabilities = cross_val_predict(FastNBClassifier(), texts, labels, method="predict_proba")
    assert (classes[probabilities.argmax(axis=1)] == labels).mean() > 1 / len(classes) + 0.1
    calibrator = CalibratedClassifierCV(FastNBClassifier()).fit(texts, labels)
    assert calibrator.score(texts, labels) > 1 / len(classes) + 0.1
    calibrator_copy = pickle.loads(pickle.dumps(calibrator))
    assert (
        calibrator_copy.predict_proba(UNSEEN_TEXTS) == calibrator.predict_proba(UNSEEN_TEXTS)
    ).all()


@pytest.mark.parametrize(
    ("options", "arguments", "pattern"),
    [
        ({}, (["a", "b"], [0.5, 1.5]), "continuous"),
        ({}, (["a", "b"], [0, np.nan]), "NaN"),
        ({}, ([], []), "empty"),
        ({}, (["a"], [0, 1]), "1 messages but 2 labels"),
        ({}, ("ab", [0, 1]), "not one message"),
        ({}, (np.zeros((2, 2)), [0, 1]), "one column"),
        ({}, (["a", "b"], [0, 1], [1, -1]), "Negative"),
        ({"class_weight": {0: -1}}, (["a", "b"], [0, 1]), "class_weight"),
        ({"class_weight": {"typo": 2}}, (["a", "b"], ["x", "y"]), "class_weight"),
        ({"class_weight": "even"}, (["a", "b"], [0, 1]), "class_weight"),
        ({"spam_label": "junk"}, (["a", "b"], [0, 1]), "one of two labels"),
        ({"rule": "counts"}, (["a", "b", "c"], [0, 1, 2]), "two classes"),
        ({"rule": "best"}, (["a", "b", "c"], [0, 1, 2]), "rule must be"),
        ({"alpha": 0.5}, (["a", "b", "c"], [0, 1, 2]), "alpha"),
    ],
)
def test_failed_fit_names_cause_and_leaves_model_unfitted(options, arguments, pattern):
    model = FastNBClassifier().fit(["a", "b"], [0, 1]).set_params(**options)
    with pytest.raises((ValueError, TypeError), match=pattern):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(["a"])


def test_single_bytes_column_frame_is_read_as_mail():
    build_frame, (mails, labels) = pytest.importorskip("pandas").DataFrame, build_mixed_mail(20)
    scores = (
        FastNBClassifier()
        .fit(build_frame({"raw": mails}), labels)
        .decision_function(build_frame({"raw": mails}))
    )
    assert (
        scores.tolist() == FastNBClassifier().fit(mails, labels).decision_function(mails).tolist()
    )
