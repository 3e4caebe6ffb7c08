"""The charset that a meta tag declares."""

import pytest

from tests.support import build_mail, extract_words

PRAGMA = "http-equiv=Content-Type"


@pytest.mark.parametrize(
    ("head", "is_declared"),
    [
        ("<meta charset=koi8-r>", True),
        ("<p><META/CHARSET = ' KOI8-R '>", True),
        (f'<meta content="text/html; charset=koi8-r;x" {PRAGMA}>', True),
        (f"<meta {PRAGMA} content=\"charset charset = 'koi8-r'\">", True),
        ("<meta charset=''><meta charset=koi8-r charset=cp1251><meta charset=cp1251>", True),
        (f"<head><style>{' ' * 2000}</style><meta charset=koi8-r>", True),
        (f"<p>{' ' * 2000}<meta charset=koi8-r>", False),
        ('<meta content="text/html; charset=koi8-r">', False),
        (f'<meta {PRAGMA} content="charset=\'koi8-r">', False),
        ("<!-- > <meta charset=koi8-r> -->", False),
        ("<p title='> <meta charset=koi8-r>'>", False),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_prescan_accepts_only_valid_meta_charset(head, is_declared):
    message = build_mail(f"{head}привет".encode("koi8-r"), "Content-Type: text/html")
    assert (extract_words(message) == ["привет"]) == is_declared
