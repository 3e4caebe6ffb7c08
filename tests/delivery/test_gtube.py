import os
from email.message import EmailMessage

import pytest

from fastnb import Classifier
from fastnb.delivery.gtube import has_gtube
from tests.support import ENVELOPE, HAM, build_mail, run_command
from tools.spamd_client import build_request, send_request

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
GTUBE_MAIL = HAM + GTUBE.encode() + b"\n"


@pytest.mark.parametrize("encoding", ["8bit", "quoted-printable", "base64"])
def test_has_gtube_matches_across_encoded_line_breaks(encoding):
    def encode_message(text):
        message = EmailMessage()
        message.set_content(text, cte=encoding)
        return message.as_bytes()

    for indent in range(80):
        raw_message = encode_message("x" * indent + GTUBE + " and more")
        assert has_gtube(raw_message) and has_gtube(raw_message.replace(b"\n", b"\r\n")), indent
        assert not has_gtube(encode_message("x" * indent + GTUBE.replace("TEST", "BEST")))


def test_has_gtube_searches_subject_but_no_other_field():
    assert has_gtube(build_mail("hello", "To: a", f"SUBJECT: a\n {GTUBE}"))
    assert has_gtube(GTUBE.encode())
    for prefix in (b"", ENVELOPE):
        assert not has_gtube(prefix + build_mail("hello", "Subject: a", f"X-Note: a\n {GTUBE}"))
    assert not has_gtube(build_mail(GTUBE.lower(), "To: a"))


def test_filter_detects_gtube_without_usable_model(model_path, tmp_path):
    expected_fields = (
        b"X-SPAM-Status: SPAM, log-odds=1000.00, probability=1.0000\nX-Spam-Flag: YES\n"
    )
    Classifier().save(tmp_path / "empty")
    (tmp_path / "damaged").write_bytes(model_path.read_bytes()[:9000])
    for path in (model_path, tmp_path / "empty", tmp_path / "damaged", tmp_path / "missing"):
        actual = run_command("filter", "--model", path, input=GTUBE_MAIL).stdout
        assert actual == expected_fields + GTUBE_MAIL


def test_server_learns_gtube_mail_and_detects_it_without_model(start_server, model_path):
    port = start_server("--port", 0, "--allow-learn", "--threshold", 5000).port
    assert b"DidSet" in send_request(
        port, build_request("TELL", GTUBE_MAIL, "Message-class: ham", "Set: local")
    )
    assert Classifier.open(model_path).info().ham_messages == 61
    for break_model in (lambda: None, lambda: os.truncate(model_path, 9000), model_path.unlink):
        break_model()
        assert b"X-Spam-Status: Yes, score=999.9 " in send_request(
            port, build_request("PROCESS", GTUBE_MAIL)
        )
