"""Pathological HTML is parsed in bounded time and without out-of-bounds access."""
# Long lists are more readable as split strings.
# ruff: noqa: SIM905

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastnb import Classifier
from fastnb.kernels.abi.constants import MAX_TEXT_BYTES
from tests.kernels.test_html import CASES, build_html_mail, extract_html_words

CSS_RULES = "".join(f".c{i}{{color:red}}" for i in range(8000))
FORMATTING_TAGS = "".join(f"<font color=#{i:06}>" for i in range(50))
LATE_STYLESHEET = "<style>*{color:red}</style>"  # forces a second pass over the part
# Each is a prefix, a unit that is repeated to fill the part, and a suffix.
PATHOLOGICAL_PATTERNS = [
    *(
        ("", unit, LATE_STYLESHEET)
        for unit in "<b> <div> <p>x <a> <li> <table> <table><td> <svg> <q7> <".split()
    ),
    *(
        ("", unit, "")
        for unit in ("<!--", "</p>", "<body a>", "<title></title>", "&", "\0", LATE_STYLESHEET)
    ),
    *(("<div><span>" * 3000, unit, "") for unit in ("</b>", "</q7>", "</li>", "<dd>", "</td>")),
    ("", "<b>" * 8 + "<div>" * 8 + "</b>" * 8, LATE_STYLESHEET),
    (f"<p>{FORMATTING_TAGS}", "<p>x", LATE_STYLESHEET),
    ("<p ", "a ", ">"),
    ("", "<b>" * 9999 + LATE_STYLESHEET, ""),
    ("<script>", "<!--<script>", ""),
    *(("<p style='", unit, "'>") for unit in (";", "(", "top:0;", "\\", "&#1;", "font:a;", "/**/")),
    *(("<style>", unit, "") for unit in ("a{top:0}", "@media all{", "{}", "@a;")),
    *(("<style>", unit, "a{top:0}") for unit in ("a,", "a ", ".a", "[a]", ":")),
    (f"<style>{CSS_RULES}</style>", "<b class='c1 c7999'>", LATE_STYLESHEET),
    (f"<style>{CSS_RULES}</style><p class='", "c1 ", "'>"),
    (
        "<style>" + "b{top:0;color:red;font-size:9px;opacity:1}" * 3000 + "</style>",
        "<b>",
        LATE_STYLESHEET,
    ),
]


def build_pathological_mail(prefix, unit, suffix):
    return build_html_mail(
        prefix + unit * ((MAX_TEXT_BYTES - len(prefix + suffix)) // len(unit)) + suffix
    )


@pytest.mark.parametrize(
    "pattern", PATHOLOGICAL_PATTERNS, ids=lambda pattern: ascii(pattern[0][:12] + pattern[1][:20])
)
def test_pathological_html_stays_in_bounds_and_leaves_no_state(pattern):
    """bench/test_worst_cases.py measures the time for these inputs."""
    assert Classifier().learn(build_pathological_mail(*pattern), "spam").new == 1
    assert extract_html_words("<p>a") == ["a"]


def test_css_rule_overflow_does_not_hide_body():
    stylesheet = f"<style>p{{display:none}}{CSS_RULES * 2}#x{{display:block}}</style>"
    assert extract_html_words(f"{stylesheet}<p id=x>a<b style=opacity:0>no") == ["a"]


FRAGMENTS = sorted(
    {page[offset : offset + 9] for page, _ in CASES for offset in range(0, min(len(page), 120), 3)}
)


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS + [page[:120] for page, _ in CASES]), max_size=30))
def test_spliced_pages_stay_in_bounds_and_leave_no_state(fragments):
    page = "".join(fragments)
    assert extract_html_words(page) == extract_html_words(page)
    assert extract_html_words("<p>a") == ["a"]


def test_truncated_page_stays_in_bounds():
    """The bounds-checked kernels raise IndexError otherwise."""
    for page, _ in CASES:
        for end in range(min(len(page), 150)):
            extract_html_words(page[:end])
