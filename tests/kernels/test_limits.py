"""Padding that exceeds a limit yields a `#limit` token, and the remaining mail is still parsed."""

import base64

import pytest

import fastnb
from fastnb.kernels.abi.constants import MAX_DEPTH, MAX_MESSAGE_BYTES, MAX_PARTS, MAX_TEXT_BYTES
from tests.support import SPAM, build_mail, build_multipart, extract_words

HEADER, BODY = SPAM.decode().split("\n\n")
BASE64_PART = "Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(BODY.encode()).decode()
MEGABYTE = 1 << 20


def build_multipart_mail(*parts):
    return f"{HEADER}\n{build_multipart('b', *parts)}"


def build_nested_part(depth):
    part = BASE64_PART
    for level in range(depth):
        part = build_multipart(f"b{level}", part)
    return part


PADDED_MAIL = {
    "header": [
        "X-Pad: a b c\n" * 90_000 + f"{HEADER}\n\n{BODY}",
        "Received: a b c\n" * 90_000 + f"{HEADER}\n\n{BODY}",
        build_multipart_mail(
            *["Content-Type: text/plain" + ";" * 14_800 + "\n"] * 100, BASE64_PART
        ),
    ],
    "field": [f"X-Pad: {'a' * 20_000}\n{HEADER}\n\n{BODY}"],
    "parts": [
        "X-Pad: a\n" * 120_000 + build_multipart_mail(*[""] * 2000, BASE64_PART),
        build_multipart_mail(*["\nx"] * 100_000, BASE64_PART),
        build_multipart_mail(
            *["\nx"] * 5000, build_multipart("inner", BASE64_PART), *["\nx"] * 5000
        ),
        f"{HEADER}\n" + "Content-Type: message/rfc822\n\n" * 5000 + f"\n{BODY}",
    ],
    "text": [
        build_multipart_mail("\n" + " " * 5 * MEGABYTE, BASE64_PART),
        build_multipart_mail(BASE64_PART, "\n" + " " * 5 * MEGABYTE),
        build_multipart_mail(*["\n" + " " * MEGABYTE] * 6, BASE64_PART, "\n" + " " * MEGABYTE),
        f"{HEADER}\n\n{' ' * 5 * MEGABYTE}{BODY}",
        f"{HEADER}\nContent-Transfer-Encoding: base64\n\n"
        + base64.encodebytes(b" " * 3 * MEGABYTE + BODY.encode()).decode(),
    ],
    "tokens": [build_multipart_mail("\n" + "! " * 900_000, BASE64_PART)],
    "depth": [
        f"{HEADER}\n{build_nested_part(MAX_DEPTH + 9)}",
        f"{HEADER}\n"
        + build_nested_part(MAX_DEPTH).replace(
            BASE64_PART, f"{build_multipart('x', '')}--b0\n\n{BODY}"
        ),
    ],
    "size": [f"{HEADER}\n\n{BODY}{' ' * MAX_MESSAGE_BYTES}"],
}


@pytest.mark.parametrize(
    ("limit", "index"),
    [(limit, i) for limit in PADDED_MAIL for i in range(len(PADDED_MAIL[limit]))],
)
def test_padding_does_not_hide_spam_tokens(trained_classifier, limit, index):
    message = PADDED_MAIL[limit][index].encode()
    tokens = set(fastnb.tokens(message))
    assert (f"#limit-{limit}", "form") in tokens
    assert set(fastnb.tokens(SPAM)) <= tokens
    assert trained_classifier.classify(message).verdict == "spam"


def test_mail_within_limits_is_parsed_completely():
    padding = " " * (MAX_TEXT_BYTES // 2 - 1000)
    cases = [
        (build_mail(f"{padding}middle{padding}", "Subject: x"), 1),
        (build_multipart("b", *["\nword"] * (MAX_PARTS - 2)).encode(), MAX_PARTS - 2),
        (build_nested_part(MAX_DEPTH).encode(), len(extract_words(SPAM))),
    ]
    for message, expected_count in cases:
        assert len(extract_words(message)) == expected_count
        assert not [token for token in fastnb.tokens(message) if "#limit" in token.text]
