"""Compare extracted words with those visible in Chromium's layout and computed styles."""
# Long lists are more isReadable as split strings.
# ruff: noqa: SIM905

import email
import html
import json
import os
import random
import re
import socket
import subprocess

import pytest

from tests.kernels.test_html import CASES, extract_html_words
from tests.support import extract_words, find_program, load_raw_mail, require_corpus
from tools import corpora

# Each page is written into an iframe that blocks scripts, under a policy that blocks all loads.
HOST_PAGE = """<!doctype html><meta charset=utf-8>
<meta http-equiv=Content-Security-Policy
 content="default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-host'">
<iframe sandbox=allow-same-origin width=1024 height=768></iframe><pre id=out></pre>
<script nonce=host>
const frame = document.querySelector("iframe"), view = frame.contentWindow;
const parseColour = colour => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
const blend = (top, below) => below && below.map((v, i) => top[i] * top[3] + v * (1 - top[3]));
const intersect = (a, b) => ({left: Math.max(a.left, b.left), right: Math.min(a.right, b.right),
                              top: Math.max(a.top, b.top), bottom: Math.min(a.bottom, b.bottom)});
const SCREEN = {left: 0, top: 0, right: 3000, bottom: Infinity};

function getRects(node, start, end) {
  const range = node.ownerDocument.createRange();
  range.setStart(node, start), range.setEnd(node, end);
  return [...range.getClientRects()];
}

function readVisibleText(element, parent) {
  const style = view.getComputedStyle(element), box = element.getBoundingClientRect();
  if (style.display == "none") return "";
  let clip = {fixed: SCREEN, absolute: parent.absoluteClip}[style.position] || parent.clip;
  if (style.overflow != "visible" && style.display != "inline" && !element.matches("html, body"))
    clip = intersect(clip, box);
  if (style.position == "absolute" && /^rect\\([\\d.px, ]+\\)$/.test(style.clip)) {
    const [top, right, bottom, left] = style.clip.match(/[\\d.]+/g).map(Number);
    clip = intersect(clip, {left: box.left + left, right: box.left + right,
                            top: box.top + top, bottom: box.top + bottom});
  }
  const fill = parseColour(style.backgroundColor);
  const background = style.backgroundImage != "none" ? null
    : fill[3] == 1 ? fill.slice(0, 3) : blend(fill, parent.background);
  const opacity = parent.opacity * style.opacity, colour = parseColour(style.color);
  const state = {clip, background, opacity,
                 absoluteClip: style.position == "static" ? parent.absoluteClip : clip};
  const hasContrast = style.textShadow != "none" || (background
    ? Math.hypot(...blend(colour, background).map((v, i) => v - background[i])) > 30
    : colour[3] > 0);
  const isCollapsed = element.matches("details:not([open])")
    || style.contentVisibility == "hidden";
  const isRendered = style.display == "contents" || element.checkVisibility();
  const isReadable = isRendered && !isCollapsed && style.visibility == "visible" && opacity > 0.05
    && parseFloat(style.fontSize) >= 3 && hasContrast;
  const isOnScreen = rect => {
    const area = intersect(rect, clip);
    return area.right - area.left > 1 && area.bottom - area.top > 1;
  };
  let text = "";
  for (const node of element.childNodes) {
    if (node.nodeType == Node.ELEMENT_NODE) text += readVisibleText(node, state);
    else if (node.nodeType != Node.TEXT_NODE) continue;
    else if (!node.data.trim()) text += isRendered && parseFloat(style.fontSize) ? " " : "";
    else if (isReadable) {
      const rects = getRects(node, 0, node.length);
      // The text of a form control has no client rectangles.
      if (element.matches("textarea, option")) text += node.data;
      else if (rects.length && rects.every(isOnScreen)) text += node.data;
      else if (rects.some(isOnScreen)) text += node.data.replace(
        /\\S+/g, (word, i) => getRects(node, i, i + word.length).some(isOnScreen) ? word : "");
    }
  }
  const isInline = /^(inline|contents|ruby)/.test(style.display)
    && !element.matches("br, img, input, button, textarea, select, text, iframe")
    && style.display != "inline-block";
  return isInline || !isRendered || (!text && style.position == "absolute") ? text : ` ${text} `;
}

out.textContent = JSON.stringify(PAGES.map(page => {
  const frameDocument = frame.contentDocument;
  frameDocument.open(), frameDocument.write(page), frameDocument.close();
  const canvas = {clip: SCREEN, absoluteClip: SCREEN, background: [255, 255, 255], opacity: 1};
  return readVisibleText(frameDocument.documentElement, canvas);
}));
frame.remove();
</script>"""
CHROMIUM_FLAGS = [
    *"--headless --disable-gpu --disable-quic --no-first-run --disable-sync".split(),
    *"--disable-background-networking --disable-component-update".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--proxy-bypass-list=<-loopback>",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


def render_visible_words(pages, directory):
    pages_json = json.dumps(pages).replace("<", "\\u003c")
    (host_path := directory / "host.html").write_text(HOST_PAGE.replace("PAGES", pages_json))
    with socket.socket() as proxy_socket:  # bound to reserve the port, but never listening
        proxy_socket.bind(("127.0.0.1", 0))
        proxy_flag = f"--proxy-server=127.0.0.1:{proxy_socket.getsockname()[1]}"
        command = [
            find_program("chromium"),
            *CHROMIUM_FLAGS,
            proxy_flag,
            f"--user-data-dir={directory}/profile",
        ]
        dom = subprocess.run(
            [*command, "--dump-dom", host_path.as_uri()],
            capture_output=True,
            text=True,
            timeout=300,
        ).stdout
    texts = json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', dom, re.S)[1]))
    return [extract_words(text) for text in texts]


STYLES = """display:none|DISPLAY : None !important|display:block|display:inline|visibility:hidden
|visibility:visible|font-size:0|font-size:1px|font-size:14px|font-size:2em|font-size:90%|font:0/0 a
|font:bold 12pt serif|opacity:0|opacity:.9|height:0;overflow:hidden|max-height:0|color:#fff
|position:absolute;left:-9999px|color:black|color:transparent|background:#000|color:rgb(9,9,9)
|background-color:white|background:url(x.png)|display:/**/n\\6f ne|display:&#110;one|margin:1px
|padding:2px|text-align:center|font-weight:bold|line-height:1.5""".replace("\n", "").split("|")
TAGS = """div div p p span span b i a font ul li dl dd h2 table tr td td center blockquote section
zq noscript label em form details summary""".split()
ATTRIBUTES = """hidden|class=a|class="b c"|class=c|id=d|color=white|bgcolor=#000000|size=3|href=x
|title='a>b'|open""".replace("\n", "").split("|")
SELECTORS = ".a|.b|#d|span|p.c|.b.c|li, .a|td|em".split("|")
SNIPPETS = """<br>|<hr>|<img alt=x>|<!-- {} -->|<title>{}</title>|<script>{}</script>|<xmp>{}</xmp>
|<template><p>{}</template>|<noembed><!--{}</noembed>|<svg><desc>{}</desc></svg>|<![CDATA[{}]]>
|<iframe>{}</iframe>|<dialog>{}</dialog>|<span/>""".replace("\n", "").split("|")


def generate_page(seed):
    """Generate malformed HTML, with missing and unmatched end tags."""
    rng = random.Random(seed)

    def generate_word():
        return "".join(rng.choices("bcdfghklmnprstvz", k=6))

    def generate_stylesheet():
        rule = f"{rng.choice(SELECTORS)}{{{rng.choice(STYLES).replace('&#110;', 'n')}}}"
        media = rng.choice(["", "", "screen", "print", "(max-width:480px)", "(min-width:480px)"])
        return f"<style>@media {media}{{{rule}}}</style>" if media else f"<style>{rule}</style>"

    def generate_node(depth):
        sample, tag = rng.random(), rng.choice(TAGS)
        if sample < 0.35 or not depth:
            return f" {generate_word()} "
        if sample < 0.45:
            return rng.choice(
                [
                    rng.choice(SNIPPETS).format(generate_word()),
                    f"</{tag}>",
                    generate_stylesheet(),
                ]
            )
        style = f' style="{rng.choice(STYLES)}"' * (rng.random() < 0.4)
        attribute = f" {rng.choice(ATTRIBUTES)}" * (rng.random() < 0.4)
        children = "".join(generate_node(depth - 1) for _ in range(rng.randint(1, 3)))
        return f"<{tag}{style}{attribute}>{children}" + f"</{tag}>" * (rng.random() < 0.85)

    return (
        "<!doctype html>" * (seed % 2)
        + generate_stylesheet()
        + "".join(generate_node(4) for _ in range(8))
    )


def iter_html_parts(corpus):
    for message in load_raw_mail(corpus):
        for part in email.message_from_bytes(message).walk():
            if part.get_content_type() == "text/html":
                yield part.get_payload(decode=True).decode(errors="replace").lstrip("\ufeff")


def measure_agreement(pages, visible_words):
    """Return the recall of visible words, and the fraction of body words that are not visible.

    A word counts once per page, as it does in a score.
    """
    common_count = expected_count = actual_count = 0
    for page, expected in zip(pages, visible_words, strict=True):
        actual, expected = set(extract_html_words(page)), set(expected)
        common_count += len(expected & actual)
        expected_count, actual_count = expected_count + len(expected), actual_count + len(actual)
    assert expected_count > 5000
    return common_count / expected_count, 1 - common_count / actual_count


@pytest.fixture(scope="module")
def rendered_pages(tmp_path_factory):
    """The pages of each set, and the visible words of each page."""
    page_sets = {
        "cases": [page for page, _ in CASES],
        "generated": [*map(generate_page, range(500))],
    }
    if corpora.get_archive_path("modern-spam").exists():
        page_sets["modern-spam"] = list(iter_html_parts("modern-spam"))
    all_pages = [page for pages in page_sets.values() for page in pages]
    visible_words = iter(render_visible_words(all_pages, tmp_path_factory.mktemp("chromium")))
    return {
        name: (pages, [next(visible_words) for _ in pages]) for name, pages in page_sets.items()
    }


@pytest.mark.long
def test_expected_words_of_cases_match_chromium(rendered_pages):
    actual = [
        (page, " ".join(visible_words))
        for page, visible_words in zip(*rendered_pages["cases"], strict=True)
    ]
    assert [case for case in actual if case not in CASES] == []


@pytest.mark.long
@pytest.mark.parametrize("name", ["generated", "modern-spam"])
def test_body_words_match_chromium(rendered_pages, name):
    recall, hidden_fraction = measure_agreement(
        *rendered_pages[name if name == "generated" else require_corpus(name)]
    )
    print(
        f"{name}: {recall:.2%} of visible words found, {hidden_fraction:.2%} of body words hidden"
    )
    assert recall >= 0.98
    assert hidden_fraction <= 0.02
