"""A link's host is the one that a browser would open."""

import html
from urllib.parse import quote

import pytest

from tests.support import build_mail, extract_words

TARGET_URL = "https://shop.example.net/a?b=c"


def extract_href_hosts(url):
    page = f'<a href="{html.escape(url)}">go</a>'
    return extract_words(build_mail(page, "Content-Type: text/html"), "link")


@pytest.mark.parametrize(
    ("url", "expected_host"),
    [
        ("https://bank.example&x@trap.example/", "trap.example"),
        ("https://bank.example:a@b@trap.example:8080/@bank.example", "trap.example"),
        ("https://bank.example" + "." * 5000 + "@trap.example", "trap.example"),
        ("https://trap.example\\@bank.example/", "trap.example"),
        ("https://trap.example#@bank.example/", "trap.example"),
        ("https://trap.example/?next=https://bank.example/", "trap.example"),
        ("https://%74rap%2Eexample./", "trap.example"),
        ("HTTPS:////TRAP.example", "trap.example"),
        ("https://ｔｒａｐ.exam\u00adple/", "trap.example"),
        ("https://b%C3%9Ccher.example/", "bücher.example"),
        ("http://3232235777/", "192.168.1.1"),
        ("http://0xC0.0250.0x101/", "192.168.1.1"),
        ("http://[2001:DB8::1]:80/", "[2001:db8::1]"),
        ("http://1.2.3.4.example/", "1.2.3.4.example"),
    ],
)
def test_link_host_is_same_in_href_and_plain_text(url, expected_host):
    assert extract_href_hosts(url) == extract_words(f"see {url} now", "link")
    assert extract_href_hosts(url)[0] == expected_host
    assert ("#address" in extract_href_hosts(url)) == (not expected_host.endswith("example"))
    assert "bank.example" not in extract_href_hosts(url)


@pytest.mark.parametrize(
    ("url", "expected_hosts"),
    [
        (" ht\ntps:\\/tr\tap.example\\x ", ["trap.example"]),
        ("http:trap.example", ["trap.example"]),
        ("https://trap。example", ["trap.example"]),
        ("//trap.example/x", ["trap.example"]),
        ("https://bank.example x@trap.example", ["trap.example"]),
        ("https://bank.example,x.trap.example", ["bank.example,x.trap.example", "trap.example"]),
        (f"https://{'a' * 70}.trap.example/", ["trap.example"]),
        ("/local?x=https://bank.example", []),
        ("mailto:ann@bank.example", []),
    ],
)
def test_href_is_parsed_as_in_browser(url, expected_hosts):
    assert extract_href_hosts(url) == expected_hosts


@pytest.mark.parametrize(
    "suffix", ["]", ";", "*", "_", "...", "'s", ")!", "»", "。", "请点击", ":", "|x"]
)
def test_link_host_excludes_trailing_punctuation(suffix):
    assert extract_words(f"https://shop.example{suffix} and", "link") == ["shop.example"]


def test_adjacent_plain_text_links_are_separated():
    text = "[https://a.example/x](https://b.example),https://c.example;https://d.example"
    assert extract_words(text, "link") == [f"{name}.example" for name in "abcd"]


def wrap_in_safelinks(url):
    return f"https://eur01.safelinks.protection.outlook.com/?a=1&url={quote(url, '')}&data=5"


@pytest.mark.parametrize(
    "wrapped_url",
    [
        wrap_in_safelinks(TARGET_URL),
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__shop.example.net_a-3Fb-3Dc&d=Dw",
        f"https://urldefense.com/v3/__{TARGET_URL}__;!!abc$",
        "https://urldefense.com/v3/__https:/shop.example.net__;!!abc$",
        f"https://linkprotect.cudasvc.com/url?a={quote(TARGET_URL, '')}&c=E",
        f"https://secure-web.cisco.com/1aB-c/{quote(TARGET_URL, '')}",
        "https://protect-eu.mimecast.com/s/AbC?domain=shop.example.net",
        f"https://www.google.com/url?sa=t&q={TARGET_URL}",
        "https://www.google.com/amp/s/shop.example.net/a",
        wrap_in_safelinks(f"https://urldefense.com/v3/__{wrap_in_safelinks(TARGET_URL)}__;!!abc$"),
    ],
)
def test_gateway_link_yields_target_host(wrapped_url):
    assert (
        extract_href_hosts(wrapped_url)
        == extract_words(wrapped_url, "link")
        == ["shop.example.net", "example.net"]
    )


@pytest.mark.parametrize(
    "url",
    [
        f"https://safelinks.protection.outlook.com.trap.example/?url={TARGET_URL}",
        f"https://sites.google.com/view/trap?q={TARGET_URL}",
    ],
)
def test_imitation_gateway_link_is_not_unwrapped(url):
    assert "shop.example.net" not in extract_href_hosts(url) != []
