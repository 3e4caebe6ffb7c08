import asyncio
import re
import signal
import socket
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import aiospamc
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fastnb import Classifier, Clue, Result
from fastnb.delivery.request import MAX_MAIL_BYTES
from fastnb.delivery.spamd import format_clue_report
from tests.support import HAM, SPAM, assert_fails, find_program
from tools.sample_mail import generate_message
from tools.spamd_client import (
    build_request,
    open_connection,
    read_rss_megabytes,
    receive_reply,
    send_request,
)

LEARN_OPTIONS = ("--port", 0, "--allow-learn")


def run_spamc(server, *options, mail):
    address_options = ["-d", "127.0.0.1", "-p", str(server.port)] if server.port else []
    result = subprocess.run(
        [find_program("spamc"), "-x", *address_options, *options], input=mail, capture_output=True
    )
    return result.returncode, result.stdout


def test_server_supports_spamc_commands(start_server, model_path):
    server = start_server(*LEARN_OPTIONS)
    assert run_spamc(server, "-K", mail=b"")[0] == 0
    assert [run_spamc(server, "-c", mail=mail)[0] for mail in (HAM, SPAM)] == [0, 1]
    assert run_spamc(server, "-y", mail=SPAM) == (0, b"FASTNB_SPAM")
    assert b"fastnb: spam" in run_spamc(server, "-r", mail=SPAM)[1]
    for options in ([], ["--headers"]):
        header_pattern = rb"X-Spam-Status: Yes, score=\d+\.\d required=5\.0 .*\nX-Spam-Flag: YES\n"
        output = run_spamc(server, *options, mail=b"X-Spam-Status: No\n" + SPAM)[1]
        assert re.fullmatch(header_pattern + re.escape(SPAM), output), options
    replies = [
        run_spamc(server, "-L", learn_type, mail=SPAM)[1]
        for learn_type in ("spam", "spam", "ham", "forget", "forget")
    ]
    assert [b"successfully" in reply for reply in replies] == [True, False, True, True, False]
    assert Classifier.open(model_path).info()[1:3] == (60, 60)


def test_server_listens_on_unix_socket_and_rejects_learning_by_default(
    start_server, model_path, tmp_path
):
    path = tmp_path / "socket"
    with socket.socket(socket.AF_UNIX) as stale_socket:
        stale_socket.bind(str(path))
    server = start_server("--socket", path)
    assert path.stat().st_mode & 0o777 == 0o660
    assert run_spamc(server, "-U", path, "-c", mail=SPAM)[0] == 1
    assert run_spamc(server, "-U", path, "-L", "ham", mail=SPAM)[0] > 1
    assert Classifier.open(model_path).info().ham_messages == 60
    for existing_path in (path, model_path):
        assert "in use" in assert_fails("serve", "--model", model_path, "--socket", existing_path)


def test_server_removes_only_its_own_socket_on_exit(start_server, tmp_path):
    path = tmp_path / "socket"
    old_server = start_server("--socket", path)
    path.unlink()
    new_server = start_server("--socket", path)
    old_server.terminate()
    assert old_server.wait() == 0
    assert run_spamc(new_server, "-U", path, "-c", mail=SPAM)[0] == 1
    new_server.terminate()
    assert new_server.wait() == 0 and not path.exists()


@pytest.mark.parametrize("compress", [False, True])
def test_server_supports_aiospamc(start_server, compress):
    client_options = {
        "host": "127.0.0.1",
        "port": start_server(*LEARN_OPTIONS).port,
        "compress": compress,
    }
    assert asyncio.run(aiospamc.check(SPAM, **client_options)).headers.spam.value
    processed_mail = asyncio.run(aiospamc.process(HAM, **client_options)).body
    assert processed_mail.startswith(b"X-Spam-Status: No, ") and processed_mail.endswith(HAM)
    assert asyncio.run(
        aiospamc.tell(SPAM, "spam", set_action="local", **client_options)
    ).headers.did_set.local
    assert asyncio.run(
        aiospamc.tell(SPAM, "spam", remove_action="local", **client_options)
    ).headers.did_remove.local


def test_rounded_score_matches_verdict(start_server, trained_classifier):
    for threshold_offset, expected in (
        (-0.001, b"True ; 5.0 / 5.0"),
        (0.001, b"False ; 4.9 / 5.0"),
    ):
        port = start_server(
            "--port", 0, "--threshold", trained_classifier.score(SPAM) + threshold_offset
        ).port
        assert (
            send_request(port, build_request("CHECK", SPAM))
            == b"SPAMD/1.1 0 EX_OK\r\nSpam: %s\r\n\r\n" % expected
        )


def test_server_rejects_bad_requests_with_one_line(start_server):
    server = start_server(*LEARN_OPTIONS)
    for data, expected_status in [
        (b"GET / HTTP/1.1\r\n\r\n", b"76 unknown request"),
        (b"x" * 100_000, b"76 line too long"),
        (b"CHECK SPAMC/1.5\r\n" + b"a: b\r\n" * 99, b"76 too many headers"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", b"76 bad Content-length"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n", b"65 message larger"),
        (build_request("CHECK", SPAM)[:-5], b"76 message shorter"),
        (
            build_request("CHECK", zlib.compress(bytes(MAX_MAIL_BYTES + 1)), "Compress: zlib"),
            b"65 message larger",
        ),
        (build_request("CHECK", SPAM, "Compress: zlib"), b"65 bad compressed"),
        (build_request("TELL", SPAM, "Set: local"), b"76 Set needs"),
    ]:
        reply = send_request(server.port, data)
        assert reply.startswith(b"SPAMD/1.0 " + expected_status) and reply.count(b"\n") == 1
    assert b"True" in send_request(server.port, build_request("CHECK", SPAM, "User: ../../secret"))
    server.terminate()
    server.wait()
    log = server.log_path.read_text()
    assert len(log.splitlines()) == 11 and "secret" not in log and "example" not in log


def test_server_sees_external_changes_and_finishes_requests_on_sigterm(start_server, model_path):
    server, data = start_server(), build_request("CHECK", SPAM)
    Classifier.open(model_path).configure(threshold=99)
    with open_connection(server.port) as connection:
        connection.sendall(data[:40])
        assert b"False" in send_request(server.port, data)
        server.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(0.5)
        connection.sendall(data[40:])
        assert b"Spam: False" in receive_reply(connection)


@pytest.mark.long
def test_server_handles_50000_requests_without_errors_or_memory_growth(start_server, model_path):
    server = start_server(*LEARN_OPTIONS)

    def run_client(request_indices):
        for index in request_indices:
            label = ("ham", "spam")[index // 100 % 2]
            if index % 100:
                reply = send_request(
                    server.port, build_request("PROCESS", {"ham": HAM, "spam": SPAM}[label])
                )
                assert (b"Spam: True" in reply) == (label == "spam") and b"0 EX_OK" in reply
            else:
                data = build_request(
                    "TELL",
                    generate_message(label, 100 + index),
                    f"Message-class: {label}",
                    "Set: local",
                )
                assert b"DidSet" in send_request(server.port, data)

    def measure_resident_megabytes(start, end):
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(run_client, [range(start + n, end, 32) for n in range(32)]))
        return read_rss_megabytes(server.pid)

    baseline_megabytes = measure_resident_megabytes(0, 15_000)
    assert measure_resident_megabytes(15_000, 50_000) < baseline_megabytes + 4
    assert Classifier.open(model_path).info()[1:3] == (310, 310)


def test_health_check_fails_while_model_is_unusable(start_server, model_path):
    server, model_bytes = start_server(), model_path.read_bytes()
    for break_model in (model_path.unlink, lambda: model_path.write_bytes(model_bytes[:9000])):
        break_model()
        assert run_spamc(server, "-K", mail=b"")[0] != 0
        model_path.write_bytes(model_bytes)
        assert run_spamc(server, "-K", mail=b"")[0] == 0


def test_sighup_reopens_model_and_tolerates_missing_file(start_server, model_path, tmp_path):
    def send_sighup(expected):
        server.send_signal(signal.SIGHUP)
        for _ in range(3000):
            if expected in server.log_path.read_text() or server.poll() is not None:
                break
            time.sleep(0.01)
        assert expected in server.log_path.read_text()

    server = start_server("--port", 0, "--threshold", 500)
    model_path.rename(tmp_path / "aside")
    send_sighup("could not reopen the models: there is no model")
    (tmp_path / "aside").rename(model_path)
    assert b"Spam: False" in send_request(server.port, build_request("CHECK", SPAM))
    send_sighup("reopened the models")
    # The --threshold override still applies.
    assert b"Spam: False" in send_request(server.port, build_request("CHECK", SPAM))


def test_skip_request_gets_no_reply(start_server):
    server = start_server()
    assert send_request(server.port, b"SKIP SPAMC/1.5\r\n\r\n") == b""
    assert "SKIP 0 bytes skipped" in server.log_path.read_text()


def test_headers_reply_has_score_and_symbols_for_rspamd(start_server):
    port = start_server().port
    status_pattern = rb"\nX-Spam-Status: \S+, score=(\S+) .*tests=(\S+) autolearn=(.*)"
    for mail, expected_symbols in ((HAM, b"FASTNB_HAM"), (SPAM, b"FASTNB_SPAM")):
        reply = send_request(port, build_request("HEADERS", mail, "User: root"))
        score, actual_symbols, suffix = re.search(status_pattern, reply).groups()
        assert b"; %s / 5.0" % score in reply and actual_symbols == expected_symbols
        assert re.search(rb"version=\d\.\d+\.\d", suffix) and b"yes" not in suffix.lower()


def test_report_lists_strongest_clues(start_server, trained_classifier):
    server = start_server()
    for mail in (HAM, SPAM):
        lines = run_spamc(server, "-R", mail=mail)[1].decode("ascii").splitlines()[2:]
        assert [line.split(maxsplit=2) for line in lines if line] == [
            [f"{clue.log_odds:+.2f}", clue.zone, clue.token]
            for clue in trained_classifier.explain(mail)[:10]
        ]
    assert run_spamc(server, "-r", mail=HAM) == (0, b"")


@given(st.text(), st.text())
@example("a\r\nX-Spam-Flag: YES", "eyes")
@example("=?utf-8?q?a?= ${run{b}} %s <i>", "\u0436" * 64)
def test_report_sanitises_untrusted_tokens(token, zone):
    _, line, remainder = format_clue_report(
        Result("ham", -1, 0.3), [Clue(token, zone, 1, 0, -1)]
    ).split(b"\r\n")
    assert re.fullmatch(rb"   -1\.00  [\w !#.:@\\-]{,60}", line) and not remainder
    assert b"yes" not in line.lower() and line.count(b":") <= (":" in zone)


def test_logged_score_matches_header_score(start_server):
    server = start_server()
    reply = send_request(server.port, build_request("PROCESS", SPAM))
    score = re.search(rb"score=\S+", reply)[0].decode()
    assert f"PROCESS {len(SPAM)} bytes spam {score}, " in server.log_path.read_text()
