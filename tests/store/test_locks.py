"""Ctrl-C at any point of any call leaves no lock held."""

import contextlib
import itertools
import os
import random
import signal
import sqlite3
import sys
import threading
import weakref

import pytest

from fastnb import Classifier, Error
from fastnb.inputs.mailboxes import mbox_ranges
from fastnb.runtime.locks import InterruptSafeLock
from fastnb.store import fork_safety
from tests.store.test_interrupts import INTERRUPT_MARKS, interrupt_after_delay, interrupt_at_call
from tests.support import SPAM
from tools.sample_mail import generate_messages, write_mbox

pytestmark = [
    *INTERRUPT_MARKS,
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
CALLS = {
    "learn": lambda classifier: classifier.learn("cheap pills", "spam"),
    "configure": lambda classifier: classifier.configure(threshold=5),
    "score": lambda classifier: classifier.score("cheap pills"),
    "info": lambda classifier: classifier.info(),
    "activity": lambda classifier: classifier.activity(),
}


def assert_unlocked(classifier):
    store = classifier._store
    assert not any(
        lock.locked() for lock in (store._lock, store._write_lock, fork_safety._registry_lock)
    )
    if store.path:
        with contextlib.closing(sqlite3.connect(store.path, timeout=0)) as connection:
            connection.execute("BEGIN EXCLUSIVE")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("store", ["memory", "file"])
def test_interrupt_at_every_call_leaves_no_lock_held(trained_classifier, model_path, store, name):
    classifier = trained_classifier if store == "memory" else Classifier.open(model_path)
    CALLS[name](classifier)  # resolve its lazy imports
    for call_number in itertools.count(1):
        try:
            if interrupt_at_call(CALLS[name], classifier, call_number) < call_number:
                break
        except KeyboardInterrupt:
            assert_unlocked(classifier)  # while the traceback keeps the call's frames alive
    assert call_number > 5


def test_real_signals_leave_no_lock_held(trained_classifier):
    def learn_until_interrupted(classifier):
        for _ in range(100_000):
            classifier.learn("cheap pills", "spam")
            classifier.learn(SPAM, "spam")
            classifier.score("cheap pills")

    rng = random.Random(0)
    for _ in range(3000):
        with contextlib.suppress(KeyboardInterrupt):
            interrupt_after_delay(
                learn_until_interrupted, trained_classifier, rng.uniform(1e-5, 2e-4)
            )
        assert_unlocked(trained_classifier)


def test_interrupt_after_acquiring_a_range_lock_stops_the_other_threads(
    trained_classifier, tmp_path, monkeypatch
):
    monkeypatch.setattr(mbox_ranges, "MIN_RANGE_BYTES", 2000)
    mbox = write_mbox(tmp_path / "mbox", generate_messages("ham", 500))

    def profile_hook(frame, event, function):
        has_acquired = event == "c_return" and function.__name__ in ("acquire", "__enter__")
        if has_acquired and "_resolve_end_offset" in (
            frame.f_code.co_name,
            frame.f_back.f_code.co_name,
        ):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(profile_hook)
        try:
            for _ in range(100):
                trained_classifier.score_mailbox(mbox, threads=3)
        finally:
            sys.setprofile(None)
    assert len(trained_classifier.score_mailbox(mbox, threads=3)) == 500


def test_interrupt_while_waiting_leaves_the_lock_with_its_owner():
    lock = InterruptSafeLock()
    owner = threading.Thread(target=lock.acquire)
    owner.start()
    owner.join()
    with pytest.raises(KeyboardInterrupt):
        interrupt_after_delay(InterruptSafeLock.__enter__, lock, 0.05)
    assert lock.locked()


def test_acquire_model_waits_for_in_place_change(trained_classifier):
    reader = threading.Thread(target=trained_classifier.score, args=["cheap pills"])
    with trained_classifier._store._lock:
        reader.start()
        reader.join(0.1)
        assert reader.is_alive()
    reader.join()


def test_calls_release_user_and_base_models(trained_classifier, tmp_path):
    classifier = Classifier.open(tmp_path / "user", base=trained_classifier, create=True)
    classifier.learn(SPAM, "ham")
    classifier.classify_many([SPAM])
    classifier.explain(SPAM)
    with pytest.raises(ValueError, match="raw mail"):
        classifier.score(SPAM.decode())
    with classifier._store.read_model() as overlay:
        models = (overlay.base_model, overlay.user_model)
        assert [len(model.readers) for model in models] == [1, 1]
    assert [len(model.readers) for model in models] == [0, 0]


def test_signal_handler_that_reenters_a_classifier_raises(trained_classifier):
    previous_handler = signal.signal(signal.SIGUSR1, lambda *_: trained_classifier.info())
    try:
        with pytest.raises(Error, match="signal handler"), trained_classifier._store._lock:
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert_unlocked(trained_classifier)


def fork_with_interrupt(call_number):
    """Fork, interrupting only fastnb's hooks: those of other libraries are not interrupt-safe."""
    call_count = 0

    def profile_hook(frame, event, _):
        nonlocal call_count
        if event in ("call", "c_return") and frame.f_code.co_filename == fork_safety.__file__:
            call_count += 1
            if call_count == call_number:
                raise KeyboardInterrupt

    sys.setprofile(profile_hook)
    try:
        return os.fork(), call_count >= call_number
    finally:
        sys.setprofile(None)


def test_interrupt_during_fork_leaves_no_lock_held(monkeypatch):
    monkeypatch.setattr(fork_safety, "_locks", weakref.WeakValueDictionary())
    classifier = Classifier()
    for call_number in itertools.count(1):
        child_pid, was_interrupted = fork_with_interrupt(call_number)
        if child_pid == 0:
            os._exit(classifier._store._lock.locked() or fork_safety._registry_lock.locked())
        assert os.waitpid(child_pid, 0)[1] == 0
        assert_unlocked(classifier)
        if not was_interrupted:
            break
    assert call_number > 20
