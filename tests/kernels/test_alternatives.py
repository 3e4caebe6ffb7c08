"""A plain-text alternative to an HTML part goes to the `alternative` zone, not `body`."""

import pytest

import fastnb
from tests.support import build_multipart, extract_words

PLAIN = "Content-Type: text/plain\n\nharmless words https://good.example/"
HTML = "Content-Type: text/html\n\n<p>shown text"
FOOTER = "Content-Type: text/plain\n\nfooter"


def build_alternative(*parts):
    return build_multipart("a", *parts, subtype="alternative")


@pytest.mark.parametrize(
    "source",
    [
        build_alternative(PLAIN, HTML),
        build_alternative(HTML, PLAIN),
        build_alternative(PLAIN, build_multipart("r", HTML, subtype="related")),
        build_alternative(build_multipart("m", PLAIN, PLAIN), HTML),
        build_alternative(build_multipart("b", PLAIN, subtype="alternative"), HTML),
        build_alternative(PLAIN, HTML).replace("alternative", "Alternative"),
    ],
)
def test_html_alternative_is_body(source):
    assert extract_words(source.encode()) == ["shown", "text"]
    assert not extract_words(source.encode(), "link")
    alternative_tokens = {
        token.text for token in fastnb.tokens(source.encode()) if token.zone == "alternative"
    }
    assert {"harmless", "words", "good.example"} <= alternative_tokens
    assert "harmless words" not in alternative_tokens
    assert ("shown text", "body") in fastnb.tokens(source.encode())


def test_plain_parts_outside_alternative_are_body():
    source = build_multipart(
        "m", FOOTER, build_alternative(PLAIN, HTML), FOOTER, build_alternative(FOOTER), HTML
    )
    assert extract_words(source.encode()) == ["footer", "shown", "text"] + ["footer"] * 2 + [
        "shown",
        "text",
    ]


@pytest.mark.parametrize("source", [build_alternative(PLAIN), build_multipart("m", PLAIN, HTML)])
def test_plain_part_without_html_alternative_is_body(source):
    assert extract_words(source.encode())[:2] == ["harmless", "words"]
