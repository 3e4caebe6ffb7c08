"""`serve --users`: per-user models layered on the base model."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import time
import weakref

import aiospamc
import pytest

from fastnb import Classifier
from fastnb.delivery import model_registry
from fastnb.store.sqlite.packed_store import PackedStore
from tests.delivery.test_server import run_spamc
from tests.delivery.test_server_metrics import fetch_counters
from tests.support import HAM, SPAM, assert_fails, build_mixed_mail, run_command
from tools.sample_mail import iter_random_texts
from tools.spamd_client import build_request, build_tell_request, send_request

INVALID_USERNAMES = [
    "",
    "..",
    "../model",
    "/tmp/a",
    "a/b",
    ".ann",
    "a b",
    "a\0",
    "ann\xa0",
    "\u212aim",
]
INVALID_USERNAMES += ["a\\b", "a%2fb", "a" * 231, "a" * 5000]


@pytest.fixture
def users_directory(tmp_path):
    (tmp_path / "users").mkdir()
    return tmp_path / "users"


@pytest.fixture
def server(start_server, users_directory):
    return start_server(
        "--port", 0, "--metrics-port", 0, "--users", users_directory, "--allow-learn"
    )


def is_spam(server, user, mail=SPAM):
    reply = send_request(server.port, build_request("CHECK", mail, f"User: {user}"))
    assert b"0 EX_OK" in reply
    return b"Spam: True" in reply


def send_correction(server, user):
    return send_request(server.port, build_tell_request(SPAM, "ham", f"User: {user}"))


def test_correction_affects_only_its_user(start_server, model_path, tmp_path):
    def get_exit_statuses():
        return [run_spamc(server, "-u", user, "-c", mail=SPAM)[0] for user in ("ann@a.org", "bob")]

    users_directory, base_model_bytes = tmp_path / "new", model_path.read_bytes()
    server = start_server("--port", 0, "--users", users_directory, "--allow-learn")
    assert get_exit_statuses() == [1, 1]
    assert b"already" in run_spamc(server, "-u", "bob", "-L", "forget", mail=SPAM)[1]
    assert os.listdir(users_directory) == []
    assert b"successfully" in run_spamc(server, "-u", "Ann@A.org", "-L", "ham", mail=SPAM)[1]
    assert get_exit_statuses() == [0, 1]
    (user_model_path,) = users_directory.iterdir()
    assert user_model_path.name == "ann@a.org.fastnb"
    assert (users_directory.stat().st_mode & 0o777, user_model_path.stat().st_mode & 0o777) == (
        0o700,
        0o600,
    )
    assert b"successfully" in run_spamc(server, "-u", "ann@a.org", "-L", "forget", mail=SPAM)[1]
    assert get_exit_statuses() == [1, 1] and model_path.read_bytes() == base_model_bytes


def test_aiospamc_user_selects_user_model(server):
    client_options = {"host": "127.0.0.1", "port": server.port, "user": "ann"}
    asyncio.run(aiospamc.tell(SPAM, "ham", set_action="local", **client_options))
    assert asyncio.run(aiospamc.report(SPAM, **client_options)).body.startswith(b"fastnb: ham")
    assert is_spam(server, "bob")


def test_server_detects_external_changes_to_user_models(start_server, model_path, users_directory):
    server, path = (
        start_server("--port", 0, "--users", users_directory),
        users_directory / "a_b-c+d.e@f.fastnb",
    )
    assert (
        b"77 learning is off" in send_correction(server, "ann")
        and os.listdir(users_directory) == []
    )
    for label in ("ham", "spam", "ham"):
        run_command("train", "--model", path, "--base", model_path, f"--{label}", "-", input=SPAM)
        assert {is_spam(server, "A_b-c+d.e@f") for _ in range(9)} == {label == "spam"}
    path.unlink()
    assert is_spam(server, "a_b-c+d.e@f")


def test_user_models_reflect_base_model_changes(server, model_path):
    send_correction(server, "ann")
    assert not is_spam(server, "ann", HAM)
    Classifier.open(model_path).configure(threshold=-500, ham_threshold=-500)
    assert is_spam(server, "ann", HAM)


def test_invalid_username_gets_base_verdict_and_cannot_train(server, users_directory, tmp_path):
    for user in ("ann", "kim", "a" * 230):
        assert b"DidSet" in send_correction(server, user)
    mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.fastnb*")}
    for user in INVALID_USERNAMES:
        assert is_spam(server, user), user
        assert send_correction(server, user).startswith(b"SPAMD/1.0 67 "), user
    assert b"Spam: True" in send_request(server.port, build_request("CHECK", SPAM))
    assert send_request(server.port, build_tell_request(SPAM, "ham")).startswith(b"SPAMD/1.0 67 ")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.fastnb*")} == mtimes


def test_base_model_in_users_directory_is_not_a_user_model(start_server, model_path):
    server, base_model_bytes = (
        start_server("--port", 0, "--users", model_path.parent, "--allow-learn"),
        model_path.read_bytes(),
    )
    os.link(model_path, model_path.with_name("twin.fastnb"))
    for user in (model_path.stem, "twin"):
        assert is_spam(server, user) and b"SPAMD/1.0 67 " in send_correction(server, user)
    assert model_path.read_bytes() == base_model_bytes


def test_unusable_user_model_falls_back_to_base_model(server, users_directory):
    for user in ("cut", "locked"):
        send_correction(server, user)
    model_bytes = (users_directory / "cut.fastnb").read_bytes()
    assert not is_spam(server, "cut")
    os.truncate(users_directory / "cut.fastnb", 5000)
    (users_directory / "text.fastnb").write_text("not a model")
    (users_directory / "loop.fastnb").symlink_to("loop.fastnb")
    os.mkfifo(users_directory / "pipe.fastnb")
    with contextlib.closing(sqlite3.connect(users_directory / "locked.fastnb")) as lock_holder:
        lock_holder.execute("BEGIN EXCLUSIVE")
        for user in ("cut", "text", "loop", "pipe", "locked", "locked"):
            assert is_spam(server, user) and f"{user}.fastnb" in server.log_path.read_text()
    assert "was locked a moment ago" in server.log_path.read_text()
    assert fetch_counters(server)["fastnb_errors_total", "user_model"] == 6
    assert b"75 the model cannot be used" in send_correction(server, "cut")
    (users_directory / "cut.fastnb").write_bytes(model_bytes)
    assert not is_spam(server, "cut")


def test_user_models_do_not_leak_file_descriptors(server):
    initial_fd_count = len(os.listdir(f"/proc/{server.pid}/fd"))
    for user_id in range(30):
        assert b"DidSet" in send_correction(server, user_id) and not is_spam(server, user_id)
    assert len(os.listdir(f"/proc/{server.pid}/fd")) <= initial_fd_count + 1  # the last connection


@pytest.fixture
def registry(model_path, users_directory):
    return model_registry.UserModelCache(
        users_directory, Classifier.open(model_path, readonly=True), model_path
    )


def train_user(registry, user, mails, labels):
    with registry.open_for_learning(registry.get_model_path(user), create=True) as classifier:
        for mail, label in zip(mails, labels, strict=True):
            classifier.learn(mail, label)


def wait_until_cached(registry, user):
    """Return the cached classifier. A file is cached only after the clock passes its mtime."""
    for _ in range(1000):
        if (classifier := registry.get_scoring_classifier(user)) is registry.get_scoring_classifier(
            user
        ):
            return classifier
        time.sleep(0.01)
    pytest.fail(f"the model of user {user!r} was not cached")


@pytest.mark.parametrize("correction_count", [0, 1, 40])
def test_packed_model_matches_file_model_scores_and_clues(registry, model_path, correction_count):
    mails, labels = build_mixed_mail(30, first_index=500)
    train_user(registry, "ann", mails[:correction_count], labels[::-1][:correction_count])
    packed_classifier, file_classifier = (
        registry.get_scoring_classifier("ann"),
        Classifier.open(registry.get_model_path("ann"), base=model_path),
    )
    assert isinstance(packed_classifier._store._user_store, PackedStore)
    for mail in [*mails, b"", SPAM * 3000]:
        assert packed_classifier.classify(mail) == file_classifier.classify(mail)
        assert packed_classifier.explain(mail) == file_classifier.explain(mail)


@pytest.mark.parametrize("limit_name", ["MAX_OPEN_MODELS", "MAX_OPEN_BYTES"])
def test_least_recently_used_models_are_evicted(registry, monkeypatch, limit_name):
    for user in "abcdef":
        train_user(registry, user, [SPAM], ["ham"])
    model_size_bytes = wait_until_cached(registry, "f")._store._user_store.size_bytes
    weak_references = {}
    monkeypatch.setattr(
        model_registry, limit_name, 3 * model_size_bytes if "BYTES" in limit_name else 3
    )
    for user in "abcadeaf":
        weak_references[user] = weakref.ref(registry.get_scoring_classifier(user))
    assert [user for user, reference in weak_references.items() if reference()] == ["a", "e", "f"]


def test_large_user_model_is_read_from_file_and_not_cached(registry, monkeypatch):
    monkeypatch.setattr("fastnb.store.sqlite.packed_store.MAX_PACKED_TOKENS", 10_000)
    train_user(registry, "ann", [SPAM], ["ham"])
    wait_until_cached(registry, "ann")
    train_user(registry, "ann", [HAM + next(iter_random_texts(1, 20_000)).encode()], ["spam"])
    reference = weakref.ref(registry.get_scoring_classifier("ann"))
    assert reference() is None
    assert registry.get_scoring_classifier("ann").score(SPAM) < registry.get_scoring_classifier(
        "bob"
    ).score(SPAM)


def test_registry_without_users_does_not_import_numpy(model_path):
    script = """
import sys
from fastnb.delivery.model_registry import ModelRegistry
ModelRegistry(sys.argv[1], None, {}, allow_learn=False)
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, model_path], check=True)


def test_serve_rejects_missing_users_directory(model_path, tmp_path):
    options = ("--model", model_path, "--port", 0, "--users", tmp_path / "typo")
    assert "--users needs a directory" in assert_fails("serve", *options)
