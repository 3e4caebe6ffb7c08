"""Ctrl-C at any point of any change leaves the old model or the new one, in either store."""

import copy
import random
import shutil
import signal
import sys
import time

import pytest

from fastnb import Classifier, MultiClassifier
from fastnb.inputs import chunks
from fastnb.store import text_format
from fastnb.store.sqlite import commit
from tests.support import HAM, SPAM, build_mixed_mail
from tools.sample_mail import iter_random_texts

INTERRUPT_MARKS = pytestmark = [
    pytest.mark.filterwarnings(
        "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning"
    ),
    pytest.mark.timeout(method="thread"),  # the default method needs SIGALRM, as these tests do
]
LEARNED_MAIL, LABELS = build_mixed_mail(45)
LABELS[4] = "spam"  # mislabelled, so that it stays misclassified
LARGE_BATCH, LONG_TEXT = build_mixed_mail(150, first_index=100), next(iter_random_texts(1, 1200))
CHANGES = {
    "a text": lambda c: c.learn("cheap pills at lunch", "spam"),
    "a mail": lambda c: c.learn(SPAM, "ham"),
    "a mail that is moved": lambda c: c.learn(LEARNED_MAIL[0], "spam"),
    "a mail again": lambda c: c.learn(LEARNED_MAIL[4], "spam", again=True),
    "an edited text": lambda c: c.learn("new words", "ham", id=1),
    "a text that grows the table and evicts": lambda c: c.learn(LONG_TEXT, "ham"),
    "a few mails": lambda c: c.learn_many([HAM, SPAM, *LEARNED_MAIL[:2]], ["spam", "ham"] * 2),
    "a batch on threads, with sweeps": lambda c: c.learn_many(*LARGE_BATCH, threads=3),
    "unlearning": lambda c: c.unlearn(LEARNED_MAIL[2]),
    "unlearning an id": lambda c: c.unlearn(id=1),
    "a threshold": lambda c: c.configure(threshold=5),
    "a lower limit": lambda c: c.configure(max_tokens=300),
}


MULTICLASS_CHANGES = {
    "a text of a new class": lambda c: c.learn("cheap pills at lunch", "new"),
    "a mail moved to a new class": lambda c: c.learn(LEARNED_MAIL[0], 7),
    "a batch of classes": lambda c: c.learn_many(LARGE_BATCH[0], [i % 3 for i in range(300)]),
}
QUICK_CHANGES = ("a mail", "unlearning", "a text of a new class")


def score_spam(classifier):
    is_binary = isinstance(classifier, Classifier)
    return (classifier.score_many if is_binary else classifier.classify_many)([SPAM])[0]


def capture_state(classifier):
    """Return the stored model as an export, and a score from the in-memory model."""
    export_text = "".join(text_format.export_lines(classifier._store.take_snapshot()))
    return export_text, score_spam(classifier)


@pytest.fixture(params=["memory", "file"])
def classifier_factory(request, tmp_path, monkeypatch, name):
    """A function that returns a new, identical classifier on each call."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(
        commit, "_MAX_JOURNAL_LIMIT_BYTES", 3000
    )  # some changes compact, and some do not
    classifier_class = MultiClassifier if name in MULTICLASS_CHANGES else Classifier
    original = classifier_class(half_life=30, max_tokens=3000)
    original.learn_many(
        [*LEARNED_MAIL, "old words"], [*LABELS, "ham"], ids=[None] * len(LEARNED_MAIL) + [1]
    )
    original.save(tmp_path / "original")

    def make_classifier(preload):
        if request.param == "memory":
            return copy.copy(original)
        classifier = classifier_class.open(
            shutil.copy(tmp_path / "original", tmp_path / "m"), timeout=2
        )
        if preload:
            score_spam(classifier)
        return classifier

    return make_classifier


def run_with_profiler(change, classifier, profile_hook):
    sys.setprofile(profile_hook)
    try:
        change(classifier)
    finally:
        sys.setprofile(None)


def interrupt_at_call(change, classifier, call_number):
    """Interrupt where Python checks for signals: at a function's entry and after a C call."""
    call_count = 0

    def profile_hook(frame, event, argument):
        nonlocal call_count
        if event in ("call", "c_return"):
            call_count += 1
            if call_count == call_number:
                raise KeyboardInterrupt

    run_with_profiler(change, classifier, profile_hook)
    return call_count


def interrupt_on_return(change, classifier, function_name):
    def profile_hook(frame, event, argument):
        if event == "return" and frame.f_code.co_name == function_name:
            raise KeyboardInterrupt

    run_with_profiler(change, classifier, profile_hook)


def interrupt_after_delay(change, classifier, delay_seconds):
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, delay_seconds)
            change(classifier)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK_CHANGES else pytest.param(name, marks=pytest.mark.long)
        for name in CHANGES | MULTICLASS_CHANGES
    ],
)
def test_interrupted_change_is_atomic(classifier_factory, name):
    change = (CHANGES | MULTICLASS_CHANGES)[name]
    rng = random.Random(name)
    old_state = capture_state(classifier_factory(False))
    change(classifier_factory(False))  # resolve its lazy imports
    call_count = interrupt_at_call(change, classifier := classifier_factory(False), -1)
    new_state = capture_state(classifier)
    classifier = classifier_factory(False)
    start_time = time.perf_counter()
    change(classifier)
    duration_seconds = time.perf_counter() - start_time
    # The last calls surround the commit point.
    call_numbers = {
        *rng.choices(range(1, call_count), k=30),
        *range(max(call_count - 20, 1), call_count),
    }
    attempts = [(interrupt_at_call, call_number) for call_number in sorted(call_numbers)]
    attempts += [(interrupt_after_delay, rng.uniform(1e-6, duration_seconds)) for _ in range(20)]
    outcomes = set()
    # With threads the call count varies, so all earlier attempts may precede the commit.
    attempts.append((interrupt_on_return, "apply_change"))
    for attempt, (interrupt, trigger) in enumerate(attempts):
        classifier = classifier_factory(preload=attempt % 3 == 0)
        try:
            interrupt(change, classifier, trigger)
        except KeyboardInterrupt as error:
            retained_error = error  # keeps the traceback's frames alive, as a REPL does
            actual = capture_state(classifier)
            assert actual in (old_state, new_state), retained_error
            outcomes.add(actual)
            if actual == old_state:
                change(classifier)
        assert capture_state(classifier) == new_state
    assert outcomes == {old_state, new_state} and len(outcomes) == 2
