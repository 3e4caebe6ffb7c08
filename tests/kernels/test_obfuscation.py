"""Homoglyphs and incorrect charset labels do not change a word's token."""

import base64
import encodings.aliases

import pytest

from tests.support import build_mail, extract_words


@pytest.mark.parametrize(
    ("obfuscated_text", "expected"),
    [
        ("pаsswоrd ассоunt еxрired", "password account expired"),
        ("ΡΑYΡΑL ΝΟW Μoney νiagra", "paypal now money viagra"),
        (
            "ВАNК vеr\u200bіfy wоnderfully-lоngwordthatgoeson",
            "bank verify wonderfully longwordthatgoeson",
        ),
        ("the рaу", "the pay"),
        ("café рaу 中 сoр", "café pay 中 cop"),
        ("ваш 🎁 сoр", "ваш 🎁 сор"),
        ("зaрaбoтoк Cкидкa ваш сoсед всe", "заработок скидка ваш сосед все"),
        ("اربـــح", "اربح"),
    ],
)
def test_homoglyphs_are_folded(obfuscated_text, expected):
    assert extract_words(obfuscated_text) == extract_words(expected) == expected.split()


@pytest.mark.parametrize("text", ["сосед рор", "οδόσ και", "iphoneчехол", "usb кабель"])
def test_unobfuscated_words_are_unchanged(text):
    assert extract_words(text) == text.split()


TEXT = "Claim your wonderful prize today"


def test_ascii_text_is_decoded_under_any_charset_label():
    for label in {*encodings.aliases.aliases, *encodings.aliases.aliases.values()}:
        subject = f"Subject: =?{label}?q?{TEXT.replace(' ', '_')}?="
        message = build_mail(TEXT, subject, f"Content-Type: text/plain; charset={label}")
        assert (
            extract_words(message)
            == extract_words(message, "header:subject")
            == extract_words(TEXT)
        ), label


@pytest.mark.parametrize("label", ["", "; charset=koi8-r", "; charset=utf-32", "; charset=utf-8"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_byte_order_mark_overrides_charset_label(label, codec):
    body = base64.encodebytes("\ufeffGrüße aus Köln".encode(codec))
    fields = f"Content-Type: text/plain{label}", "Content-Transfer-Encoding: base64"
    assert extract_words(build_mail(body, *fields)) == ["grüsse", "aus", "köln"]


@pytest.mark.parametrize(
    ("label", "meta_charset", "codec"),
    [
        ("", "windows-1251", "cp1251"),
        ("; charset=nonsense", "koi8-r", "koi8-r"),
        ("; charset=utf-8", "koi8-r", "utf-8"),
        ("; charset=cp1251", "koi8-r", "cp1251"),
        ("", "utf-16", "utf-8"),
    ],
)
def test_meta_charset_applies_only_without_valid_header_charset(label, meta_charset, codec):
    page = f'<meta charset="{meta_charset}">привет'.encode(codec)
    assert extract_words(build_mail(page, f"Content-Type: text/html{label}")) == ["привет"]
