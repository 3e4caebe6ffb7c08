"""Text extraction from HTML. test_html_browser.py checks `CASES` against Chromium."""
# Long lists are more readable as split strings.
# ruff: noqa: SIM905

import pytest

import fastnb
from tests.support import build_mail, extract_words

SYNTAX_CASES = [
    ("one<br/>two<TD>three</div>four<blockquote>five", "one twothreefour five"),
    ("<a title=\"a > b\" x='>'>se</a>en", "seen"),
    ('<p title="it\'s">a<p title=\'x">b', "a"),
    ('<p a=b" c="><!--">a <p ="b>c', "a c"),
    ("a < b <3 &unknown; &copy2024 &#x110000;", "a b 3 unknown © 2024"),
    ("<!DOCTYPE html><?xml x?>a<!-->b<!-- c --!>d<![endif]>e", "abde"),
    ("a<!--!>no-->b<!--->c</ no>d</>e<![CDATA[no>f", "abcdef"),
    ("<title>no</title><style media=x>p{}</STYLE >yes<!-- never closed", "yes"),
    ("yes<style>never closed", "yes"),
    ("<style></styles>no</style/>yes", "yes"),
    ("don&#146;t &Eacute;t&eacute; zero&zwnj;width n\0ul", "don t été zerowidth nul"),
    ("<noembed><!--</noembed>a <noframes><!--</noframes>b<iframe><!--</iframe>c", "a b c"),
    (
        "<textarea><b>&eacute;</textarea><xmp><i>&lt;</xmp><plaintext></plaintext>",
        "b é i lt plaintext",
    ),
    ("<script><!--<script></script>no</script>a<script><!--</script>b", "ab"),
    ("<script><!--><script></script>a", "a"),
    ("<svg><title>no</title>no<text><![CDATA[a]]></text><style><p>b", "a b"),
    ("<svg><title/></svg>a <noscript>b</noscript><template><p>no</template>", "a b"),
    ("<head><title>no</title>a</head><datalist>no</datalist><video>no</video>", "a"),
    ("<details>no<summary>a</summary><p>no</details><details open>b</details><dialog>no", "a b"),
    ("<blockquotes>a</blockquotes>b<p\vhidden>c", "abc"),
]
HIDING_STYLES = [
    *"""display:none DISPLAY:NONE!important;display:block display:/*;*/none d\\69splay:n\\one
    display&colon;&#110;one display:none;display:bogus visibility:hidden visibility:collapse
    font-size:0 font-size:1px font-size:.1pt font-size:0em opacity:0 opacity:0% color:#FFF
    height:0;overflow:hidden max-height:0px;overflow:hidden width:0;overflow:hidden color:white
    position:absolute;left:-9999px position:fixed;top:-999em position:relative;right:9999px
    text-indent:-9999px position:absolute;clip:rect(0,0,0,0) color:transparent color:#fefefd
    color:rgba(0,0,0,0) color:rgb(100%,100%,100%) background:black transform:scale(0) color:#0000
    background-color:#123;color:#112233 content:'/*';display:none x:url(/*);display:none""".split(),
    "font: 0/0 a",
    "display:none;animation:x",
    "font-size:1px;zoom:1",
    "position:absolute;left:-9999px;margin:0;padding:2px",
    "font: italic 700 1px serif",
    "color: rgb(255 255 255 / 50%)",
    " display : none ! important ",
]
VISIBLE_STYLES = [
    *"""display:none;display:block display:nonee display:none!importan x:(;display:none;)
    content:';display:none;' /*display:none*/ dis/**/play:none font:0 font-size:0x font-size:-1px
    font-size:10% height:0 overflow:hidden height:0;overflow:hidden;padding:30px left:-9999px
    display:inline;height:0;overflow:hidden clip:rect(0,0,0,0) color:white;background:url(x)
    color:white;background:navy color:rgb(255,255,255,) color:#fffff opacity:0px mso-hide:all
    display:none;all:initial color:white;background:var(--x,red)""".split(),
    "color:white;text-shadow:0 0 1px black",
    "color:rgb(255 255,255)",
    "position:absolute;left:-9999px;inset:0",
    "position:absolute;left:-9999px;padding-left:9999px",
    "position:absolute;left:-9999px;margin:0 9999px",
]
INHERITANCE_CASES = [
    ("wal<span hidden>x</span>l<div hidden>x</div>e<i style=font-size:0>x y</i>t", "wallet"),
    (
        "a<div style=opacity:0>no</div>b<b style=display:block>c</b>d<p style=display:inline>e",
        "a b c de",
    ),
    ("<p style=visibility:hidden>no<b style=visibility:visible>a", "a"),
    ("<p style=display:none>no<b style=display:block>no", ""),
    ("<p style=font-size:0><b style=font-size:9em>no</b><b style=font-size:1rem>a", "a"),
    ("<p style=font-size:0><font size=2>a</font><b style=font-size:200%>no", "a"),
    ("<div style=font-size:0><table><td>a", "a"),
    ("<!doctype html><div style=font-size:0><table><td>no", ""),
    ("<body text=white>no <a href=x>a</a><table bgcolor=000000><td>b", "a b"),
    ("a<body bgcolor=black><font color=white>b", "b"),
    ("<font color=white><table background=x><td><font color=white>a", "a"),
    ("<p color=white>a<p bgcolor=black>b<p style='' style=display:none>c", "a b c"),
    ("<p hidden style=display:block>a<p style=text-indent:-9999px>no<br>b", "a b"),
    ("<div style=margin-left:-9999px><p style=position:absolute;left:-9999px>no", ""),
    ("<pre style=text-indent:-9999px>\n\na", "a"),
    ("<div style=height:0;overflow:hidden>no<p style=position:absolute>a", "a"),
    ("<div style=position:absolute;left:-5000px>no<p style=position:absolute;left:5000px>a", "a"),
]
STYLESHEET_CASES = [
    ("<style>.x,#y,i,b.z{display:none}</style><p class='w x'>no<p id=y>no<p class=z>a<i>no", "a"),
    ("<p class=x>no</p>a<style>.x{display:none}</style>", "a"),
    ("<style>#y{display:block}.x{display:none}</style><p class=x id=y>a", "a"),
    ("<style>.x{display:none}.y{display:block}</style><p class='y x'>a", "a"),
    ("<style>.x{display:none}</style><p class=x style=display:block>a", "a"),
    ("<style>.x{display:none!important}</style><p class=x style=display:block>no", ""),
    ("<style>.x{display:none}div>.x{display:block}</style><p class=x>no<div><p class=x>a", "a"),
    ("<style>.x.y{display:none}</style><p class=x>a<p class='y x'>no", "a"),
    ("<style>p,:bogus{display:none}p:hover{display:none}}p{display:none}</style><p>a", "a"),
    ("<style>@media(max-width:600px){p{display:none}}b{display:none}</style><p>a<b>no", "a"),
    ("<style>@media only screen and (min-width:600px){p{display:none}}</style><p>no", ""),
    ("<style media=print>p{display:none}</style><style type=x>p{display:none}</style><p>a", "a"),
    (
        "<!--<style>p{display:none}</style>--><template><style>p{opacity:0}</style></template><p>a",
        "a",
    ),
    ("<style><!-- @import 'x'; .a\\:b{display:none} --></style><p class=A:b>no", ""),
    ("<!doctype html><style>.x{display:none}</style><p class=X>a", "a"),
    ("<style>body{background:#000;color:#fff}</style>a<font color=black>no", "a"),
    (
        "<i>no</i><style>i{opacity:0}</style><b>no</b><style>b{opacity:0}</style>"
        + "a" * 9
        + " " * 999,
        "a" * 9,
    ),
    ("<div><style>.x{display:none}div .x{display:block}</style><p class=x>a", "a"),
]
TREE_CASES = [
    ("<p hidden>no<p>a<ul><li hidden>no<li>b</ul><dl><dt hidden>no<dd>c", "a b c"),
    ("<ul><li hidden><ul><li>no</ul>no</ul>a<h1 hidden>no</h2>b", "ab"),
    ("a<span hidden><noscript><li></noscript></span>no", "a"),
    ("<form><div hidden></form>no</div>a<form hidden><p></form>b", "ab"),
    ("<table><tr hidden><td>no<tr><td hidden>no<td>a</table>b", "a b"),
    ("<td hidden>a <img hidden>b <div hidden/>no", "a b"),
    ("<table hidden>a<b>b</b><td>no</table>", "ab"),
    ("<div hidden><table><td></div>no</table>no</div>a", "a"),
    ("<span hidden><div></span>no</div></span>a", "a"),
    ("<p><b hidden>no<p>no</b>a", "a"),
    ("<p><b hidden>no</p><table><td>a</table>no", "a"),
    ("<b hidden><p>no</b>a", "a"),
    ("<b><span hidden><p>a</b>", "a"),
    ("<a hidden>no<a>a<button hidden>no<button>b", "a b"),
    ("<p>" + "<b hidden>" * 4 + "</p>" + "</b>" * 3 + "a", "a"),
    ("<form><form hidden>a</form><xa hidden>no</xb>no</xa>b", "a b"),
    ("<div hidden>no</body></html>no", ""),
    ("<div hidden>" + "<div>" * 5000 + "no", ""),
    ("<div>" * 5000 + "a<span hidden>no</span>b", "ab"),
    ("<div>" * 600 + "<div hidden><p>a", "a"),
]
CASES = [
    *SYNTAX_CASES,
    *((f'a<div style="{style}">no</div> b', "a b") for style in HIDING_STYLES),
    *((f'<div style="{style}">a</div>', "a") for style in VISIBLE_STYLES),
    *INHERITANCE_CASES,
    *STYLESHEET_CASES,
    *TREE_CASES,
]


def build_html_mail(html):
    return build_mail(html, "Content-Type: text/html; charset=utf-8")


def extract_html_words(html):
    return extract_words(build_html_mail(html))


@pytest.mark.parametrize(("html", "expected"), CASES, ids=lambda text: ascii(text[-50:]))
def test_html_yields_visible_words(html, expected):
    assert extract_html_words(html) == expected.split()


@pytest.mark.parametrize(
    "style", ["font-size:1px;transform:scale(14)", "color:white;box-shadow:inset 0 0 0 99px black"]
)
def test_text_made_visible_by_transform_or_shadow_is_extracted(style):
    assert extract_html_words(f'<p style="{style}">a') == ["a"]


def test_markup_and_links_have_separate_zones():
    html = '<font color=red><a href="HTTPS://bank.com@Mail.Shop.co.uk:80/x9?id=7">go</a>'
    message = build_mail(html + " http://10.0.0.1/.", "Content-Type: text/html")
    assert extract_words(message, "markup") == ["font", "color", "red", "a", "href", "https"]
    assert extract_words(message, "link") == [
        "mail.shop.co.uk",
        "shop.co.uk",
        "10.0.0.1",
        "#address",
    ]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<a href="https:&#x2F;&sol;pay&#46;example/">a</a>', ["pay.example"]),
        ("<a title=http://no.example href=http://a.example href=http://no.example>", ["a.example"]),
        ("<form action=http://a.example><img src=http://b.example>", ["a.example", "b.example"]),
        ("<a style=font-size:0 href=http://a.example><img></a>", ["a.example"]),
        ("<a style=font-size:0 href=http://no.example>no</a>a", []),
        ("<a href=http://a.example>a</a><style>b{opacity:0}</style>", ["a.example"]),
    ],
)
def test_link_zone_has_hosts_of_visible_links(html, expected):
    assert extract_words(build_html_mail(html), "link") == expected


@pytest.mark.parametrize(
    "style", ["display:none", "font-size:0", "color:#fff", "visibility:hidden"]
)
def test_hidden_content_yields_no_tokens(style):
    content = f'<p class=x>no<br><a style="{style}" href="http://no.example/">no</a></p>' * 40
    padding = f'<div style="{style}">{content}</div><title>no</title><meta name=no>'
    page = '<p align=center>one <a href="http://a.example/">two</a></p>'
    assert fastnb.tokens(build_html_mail(padding + page + padding)) == fastnb.tokens(
        build_html_mail(page)
    )


def test_long_custom_tag_names_are_compared_in_full():
    name = "x-" + "a" * 60
    assert extract_html_words(f"<{name}b hidden>one</{name}c>two</{name}b>three") == ["three"]
    stylesheet = f"<style>{name}b {{ display: none }}</style>"
    assert extract_html_words(f"{stylesheet}<{name}b>one</{name}b><{name}c>two") == ["two"]


def test_parser_state_is_reset_between_parts():
    extract_html_words(
        "<!doctype html><style>p{display:none}</style><body text=white><b hidden><table><td>"
    )
    assert extract_html_words("<p>a") == ["a"]
