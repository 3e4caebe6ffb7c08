"""Headers and MIME structure."""

import base64

import pytest

import fastnb
from tests.support import HAM, build_mail, build_multipart, extract_words


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            build_multipart("b", build_multipart("b1", "\none", "\n--b1x two"), "\nthree"),
            "one b1x two three",
        ),
        (build_multipart("b--", build_multipart("b", "\none"), "\ntwo"), "one two"),
        (build_multipart("a:b", "Content-Type: text/plain", "\none"), "one"),
        (
            build_multipart(
                "d", "\nSubject: s\n\none", "Content-Type: text/plain\n\ntwo", subtype="digest"
            ),
            "one two",
        ),
        (build_multipart("b", "one has no header"), "one has no header"),
        (
            "Content-Type: (x) multipart/mixed (y; boundary=no);\n\tBOUNDARY = b (z)\n"
            "\npre\n--b \t\n\none\n--b--\npost",
            "one",
        ),
        (
            "Content-Type: multipart/mixed; boundary*1=b; boundary*0*=us-ascii''%61\n\n--ab\n\none",
            "one",
        ),
        ("Content-Type: multipart/mixed\n\none", "one"),
        ("Content-Type: nonsense\n\none", "one"),
        (
            "Subject: a\nbroken fold\nContent-Transfer-Encoding: base64\nX-Spam: leak\n\nb25l",
            "broken fold base64 one",
        ),
        ("Content-Transfer-Encoding : base64\n\nb25l", "one"),
        ("Subject: a\none\nnote: two\nto : three", "one note two to three"),
        ("From here we go\nhome", "from here we go home"),
    ],
)
def test_mime_structure_yields_expected_words(message, expected):
    assert extract_words(message.encode()) == expected.split()


def test_base64_forwarded_mail_is_decoded():
    inner_mail = base64.encodebytes(
        build_mail(
            "caf=E9",
            "Content-Type: text/plain; charset=latin1",
            "Content-Transfer-Encoding: quoted-printable",
        )
    )
    part = (
        f"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{inner_mail.decode()}"
    )
    assert sorted(extract_words(build_multipart("b", part, "\nlast").encode())) == ["café", "last"]


@pytest.mark.parametrize(
    "parameter",
    [
        'filename="a.b.EXE"',
        "filename*=utf-8''%C3%A9.exe",
        'filename*0="a.e"; filename*1=xe',
        'filename="=?utf-8?B?YS5leGU=?="',
    ],
)
def test_attachment_yields_media_type_and_extension(parameter):
    message = build_mail(
        "secret",
        "Content-Type: Application/X-Thing",
        f"Content-Disposition: attachment; {parameter}",
    )
    assert extract_words(message, "attachment") == [".exe", "application/x-thing"]
    assert extract_words(message) == []


@pytest.mark.parametrize("byte", ["00", "01"])
def test_control_byte_in_filename_does_not_shift_later_tokens(byte):
    attachment = f"Content-Type: application/pdf; name*=utf-8''a.pdf%{byte}x\n\nabc"
    message = build_multipart("b", attachment, "\nheron lake").encode()
    assert extract_words(message, "attachment") == [f".pdf\\x{byte}x", "application/pdf"]
    assert fastnb.tokens(message)[-3:] == fastnb.tokens("heron lake")


def test_character_split_between_encoded_words_is_decoded():
    assert extract_words(
        build_mail("", "Subject: =?utf-8?q?caf=C3?=\n =?UTF-8?Q?=A9_x?="), "header:subject"
    ) == [
        "café",
        "x",
    ]


def test_header_words_are_keyed_by_field():
    tokens = fastnb.tokens(build_mail("offer", "Subject: offer", "X-Campaign: offer"))
    zones = {token.zone for token in tokens if token.text == "offer"}
    assert zones == {"body", "header:subject", "header:x-campaign"}


@pytest.mark.parametrize(
    "name",
    [
        "X-Spam-Level",
        "X-SPAM-Status",
        "X-Bogosity",
        "X-Rspamd-Score",
        "X-Spamd-Bar",
        "X-Microsoft-Antispam",
        "X-MS-Exchange-Organization-SCL",
        "X-Forefront-Antispam-Report",
        "X-Barracuda-Connect",
        "X-DSPAM-Result",
        "X-Proofpoint-GUID",
        "X-Acme-MailScanner",
        "X-YahooFilteredBulk",
        "Status",
        "X-Status",
        "X-Keywords",
        "X-UID",
        "X-Gmail-Labels",
        "X-Mozilla-Status2",
        "X-Evolution-Source",
        "Content-Length",
        "X-ME-VSCategory",
        "X-purgate-type",
        "X-MC-Relay",
        "X-Resolved-to",
        "X-Acme-Reputation",
    ],
)
def test_verdict_and_client_state_fields_yield_no_tokens(name):
    assert fastnb.tokens(f"{name}: leak\n\tmore\n".encode() + HAM) == fastnb.tokens(HAM)


@pytest.mark.parametrize(
    "tag",
    [
        "[SPAM] ",
        "***SPAM*** ",
        "{Spam?} ",
        "[Possible spam 5.1][JUNK]",
        "SPAM: ",
        "Suspected spam: ",
        "++SPAM++ ",
        "[Spam-Verdacht] ",
        "[СПАМ] ",
        "=?utf-8?q?=5BSPAM=5D_?= ",
    ],
)
@pytest.mark.parametrize("prefix", ["", "Re: ", "AW: Fwd:", "[list] Re[2]: ", "[EXTERNAL] "])
def test_spam_subject_tag_yields_no_tokens(tag, prefix):
    untagged_mail, tagged_mail = (
        HAM.replace(b"Subject: ", f"Subject: {subject_start}".encode())
        for subject_start in (prefix, prefix + " " + tag)
    )
    assert fastnb.tokens(tagged_mail) == fastnb.tokens(untagged_mail)


@pytest.mark.parametrize(
    "value", ["spam", "Clean", "score=7.1 class=JUNK", "x" * 61 + " phishing", "not spam; ok"]
)
def test_unknown_field_with_verdict_yields_no_tokens(value):
    classifier, message = fastnb.Classifier(), f"X-Acme-Relay: {value}\n".encode() + HAM
    assert fastnb.tokens(message) == fastnb.tokens(HAM)
    assert classifier.learn_many([HAM, message], "ham") == (1, 0, 1)


def test_authentication_results_omit_filter_verdicts():
    def tokenise_results(*methods):
        return fastnb.tokens(
            build_mail("", f"Authentication-Results: mx.example; {'; '.join(methods)}")
        )

    expected = tokenise_results("spf=pass (a; b)", "dkim=fail")
    assert (
        tokenise_results(
            "spf=pass (a; b)", "x-vs=spam (c; junk) score=300", "dkim=fail", "spam=yes"
        )
        == expected
    )
    assert ("dkim fail", "header:authentication-results") in expected


def test_other_subject_tags_are_tokenised():
    assert extract_words(build_mail("", "Subject: [spamassassin] spam"), "header:subject") == [
        "spamassassin",
        "spam",
    ]


def test_dates_signatures_and_identifiers_do_not_affect_tokens():
    def tokenise_header(date, identifier):
        received_field = f"Received: from a by b id {identifier};\n {date}"
        return fastnb.tokens(
            build_mail(
                "",
                received_field,
                f"Date: {date}",
                f"DKIM-Signature: b={identifier}",
                f"X-Blob: {identifier[0] * 200}",
            )
        )

    expected = tokenise_header("Mon, 4 Mar 2024 09:15:00 +0000", "A1B2C3D4")
    assert expected == tokenise_header("Fri, 25 Dec 2026 23:01:59 -0800", "Z9Y8X7W6")
