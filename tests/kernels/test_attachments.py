"""Report wrappers, and attached mail, HTML and calendar invitations."""

import base64

import pytest

import fastnb
from tests.support import HAM, MAIL_FORMS, SPAM, build_mail, build_multipart, extract_words

SPAMASSASSIN_RECEIVED = (
    b"Received: from localhost by mx.example with SpamAssassin (version 4.0.1);\n"
)


def wrap_in_report(original, leading_fields=b"", media_type=b"message/rfc822", extra_parts=b""):
    return leading_fields + SPAMASSASSIN_RECEIVED + (
        b'Subject: *****SPAM***** x\nContent-Type: multipart/mixed; boundary="=_1"\n\n'
        b"--=_1\nContent-Type: text/plain\n\nreport\n"
        b"--=_1\nContent-Type: %s; x-spam-type=original\n\n"
        b"%s\n%s--=_1--\n" % (media_type, original, extra_parts)
    )  # fmt: skip


@pytest.mark.parametrize(
    "message",
    [
        wrap_in_report(SPAM),
        wrap_in_report(SPAM).replace(b"\n", b"\r\n"),
        wrap_in_report(SPAM, media_type=b"text/plain"),
        wrap_in_report(
            SPAM, b"Return-Path: <a@b>\nReceived: from mx ([127.0.0.1]) by mx with LMTP\n"
        ),
        wrap_in_report(wrap_in_report(SPAM).replace(b"=_1", b"=_2")),
    ],
)
def test_report_wrapper_has_tokens_and_identity_of_original(message):
    assert fastnb.tokens(message) == fastnb.tokens(SPAM)
    assert fastnb.Classifier().learn_many([SPAM, message], "spam") == (1, 0, 1)


@pytest.mark.parametrize(
    "forged_wrapper",
    [
        wrap_in_report(HAM, b"Received: from sender ([203.0.113.9]) by mx.example\n"),
        wrap_in_report(HAM, b"Received: from sender ([IPv6:2001:db8::9]) by mx.example\n"),
        wrap_in_report(HAM, extra_parts=b"--=_1\n\nthird part\n"),
        wrap_in_report(HAM).removeprefix(SPAMASSASSIN_RECEIVED),
    ],
)
def test_forged_wrapper_is_not_unwrapped(forged_wrapper):
    assert "report" in extract_words(forged_wrapper)[:1]


def build_attachment(data, media_type, filename, disposition="attachment"):
    fields = [
        f"Content-Type: {media_type}",
        f'Content-Disposition: {disposition}; filename="{filename}"',
    ]
    part = build_mail(base64.encodebytes(data), *fields, "Content-Transfer-Encoding: base64")
    return build_multipart("b", part.decode()).encode()


@pytest.mark.parametrize("media_type", ["application/octet-stream", "image/png", "text/plain"])
def test_attachment_is_parsed_by_file_extension(media_type):
    assert extract_words(build_attachment(b"<p>pass<b>word</b>", media_type, "Note.HTM")) == [
        "password"
    ]
    assert extract_words(build_attachment(SPAM, media_type, "fwd.eml")) == extract_words(SPAM)


def test_inline_part_is_parsed_by_declared_type():
    assert extract_words(build_attachment(b"<!-- offer", "text/plain", "a.html", "inline")) == [
        "!",
        "offer",
    ]


def test_invitation_yields_only_visible_text():
    calendar = (
        b'BEGIN:VCALENDAR\nUID:secret\nsummary;ALTREP="cid:x";LANGUAGE=fr:Caf\xc3\n\t\xa9\\, now\n'
        b"ATTACH;ENCODING=BASE64:" + b"QUJD" * 2000 + b"\n"
        b"X-ALT-DESC;FMTTYPE=text/html:<p>pri<b>ze</b>\\Nwon</p>\nEND:VCALENDAR\n"
    )
    for media_type in ("text/calendar", "application/octet-stream"):
        assert extract_words(build_attachment(calendar, media_type, "invite.ics")) == [
            "café",
            "now",
            "prize",
            "won",
        ]
    assert extract_words(build_mail("no calendar", "Content-Type: text/calendar")) == [
        "no",
        "calendar",
    ]


def test_report_wrapper_row_has_original_message_id(trained_classifier, tmp_path):
    (row,) = trained_classifier.classify_mailbox(MAIL_FORMS / "report-wrapper.eml")
    assert row.message_id == "<case165@example.com>"
