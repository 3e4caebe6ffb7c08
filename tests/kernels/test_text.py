"""Words, scripts, charsets and transfer encodings."""

import base64
import quopri
import unicodedata

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import fastnb
from fastnb.model.explaining import trace_tokens
from tests.support import build_mail, extract_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $5, OK?", "don t pay $ 5 ok ?"),
        ("STRASSE Straße ΟΔΟΣ οδός İstanbul", "strasse strasse οδοσ οδόσ istanbul"),
        ("ｆｒｅｅ 𝐟𝐫𝐞𝐞 ﬁne", "free free fine"),
        ("明天下午abc讨 论", "明天 天下 下午 abc 讨 论"),
        ("無\u200b料です。中", "無料 料で です 中"),
        ("£9 🎁\ufe0f win—now", "£ 9 🎁 win now"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("2024 08452810075 a1b2c3d4e5f6 mp3", "2024 #n11 #x12 mp3"),
        ("internationalisations " + "x" * 65, "internationalisations #long"),
        ("a\0b\x7fc\x1bd", "a b c d"),
    ],
)
def test_text_is_split_and_folded_into_words(text, expected):
    assert extract_words(text) == expected.split()


@pytest.mark.parametrize("text", ["résumé Việt Йод", "한국어 문장", "がぎぐ パン", "ᾄδω ǖ"])
def test_nfc_and_nfd_give_equal_tokens(text):
    assert fastnb.tokens(unicodedata.normalize("NFD", text)) == fastnb.tokens(text)


@given(st.lists(st.text("aBcяДéÉßİıοΣς1«\xa0\xad\u0301’中", min_size=1, max_size=9), max_size=30))
def test_block_folding_matches_character_folding(inputs):
    """A word at the end of the text is folded by character, and most others by block."""
    assert extract_words(" ".join(inputs) + " ") == [
        word for text in inputs for word in extract_words(text)
    ]


def test_combining_mark_order_does_not_affect_word():
    assert extract_words("vie\u0302\u0323t") == extract_words("vie\u0323\u0302t") == ["việt"]


@pytest.mark.parametrize("codec", ["gb18030", "cp932", "cp949", "big5hkscs", "euc_jp"])
@given(
    byte_pairs=st.lists(st.binary(min_size=1, max_size=2), max_size=4),
    text=st.text("中文日本 a", max_size=40),
)
def test_double_byte_tables_match_python_codecs(codec, byte_pairs, text):
    data = b" " + text.encode(codec) + b"".join(byte_pairs)  # never a byte order mark
    assert extract_words(
        build_mail(data, f"Content-Type: text/plain; charset={codec}")
    ) == extract_words(data.decode(codec, "replace"))


def test_pairs_follow_their_second_word():
    assert [token.text for token in fastnb.tokens("a b c")] == ["a", "b", "a b", "c", "b c"]


@given(st.text("abcxyz", min_size=1, max_size=64), st.integers(0, 130))
def test_key_is_xxh3_of_padded_word(word, indent):
    expected = 0
    for offset in range(0, len(word), 16):
        expected = xxhash.xxh3_64_intdigest(
            word[offset : offset + 16].encode().ljust(16, b"\0"), expected
        )
    (key,) = trace_tokens(" " * indent + word, pairs=False)[0]
    assert key % 2**64 >> 4 == expected >> 4


@given(st.text(max_size=200))
def test_tokens_and_keys_correspond_one_to_one(text):
    pairs = set(zip(fastnb.tokens(text), trace_tokens(text, pairs=True)[0], strict=True))
    assert len(pairs) == len({token for token, _ in pairs}) == len({key for _, key in pairs})


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("Windows-1251", "cp1251", "Привет мир"),
        ("iso-8859-1", "cp1252", "cœur Škoda"),
        ("latin_2", "iso8859-2", "Łódź žluť"),
        ("ISO-8859-8-I", "iso8859-8", "שלום עולם"),
        ("cp850", "cp850", "mañana"),
        ("TIS-620", "cp874", "ภาษาไทย"),
        ("big5", "big5", "會議時間"),
        ("gb2312", "gb18030", "會議 𠀀𠀁 €"),
        ("Shift_JIS", "cp932", "髙橋です ﾊﾟﾝ"),
        ("euc-jp", "euc_jp", "京都の天気"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("iso-2022-kr", "iso2022_kr", "한국어"),
        ("iso-2022-jp", "iso2022_jp_ext", "京都 ｶﾅ"),
        ("utf-7", "utf-7", "Grüße"),
        ("utf-16", "utf-16", "Grüße"),
        ("utf-16be", "utf-16-be", "Grüße"),
        ("utf-32", "utf-32", "Grüße"),
        ("base64", "utf-8", "Grüße"),
    ],
)
def test_charset_is_decoded_in_body_and_subject(label, codec, text):
    base64_text = base64.b64encode(text.encode(codec)).decode()
    fields = [f'Content-Type: text/plain; charset="{label}"', "Content-Transfer-Encoding: base64"]
    message = build_mail(base64_text, f"Subject: =?{label}?B?{base64_text}?=", *fields)
    assert extract_words(message) == extract_words(message, "header:subject") == extract_words(text)


@given(st.text(max_size=300), st.sampled_from([b"\n", b"\r\n"]))
def test_transfer_encoding_does_not_affect_words(text, line_end):
    for name, encode in (("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)):
        message = build_mail(encode(text.encode()), f"Content-Transfer-Encoding: {name}")
        assert extract_words(message.replace(b"\n", line_end)) == extract_words(text)


@pytest.mark.parametrize(
    ("encoding", "body", "expected"),
    [
        ("base64", "b25lIA==\ndHdvIA==dGhyZWU", "one two three"),
        ("base64", "b25lIA==\n\n-- \nlist footer", "one list footer"),
        ("quoted-printable", "caf=c3=a9 a=zb spl= \t\nit x==41", "café a zb split x a"),
        ("BASE64 (a comment)", "b25l", "one"),
    ],
)
def test_malformed_transfer_encoding_is_decoded(encoding, body, expected):
    assert (
        extract_words(build_mail(body, f"Content-Transfer-Encoding: {encoding}"))
        == expected.split()
    )


def test_flowed_text_joins_only_with_delsp():
    body = "> tele \r\n> scope \r\nx\r\n-- \r\nann"
    assert extract_words(build_mail(body, "Content-Type: text/plain; format=flowed"))[:2] == [
        "tele",
        "scope",
    ]
    actual = extract_words(build_mail(body, 'Content-Type: text/plain; DelSp="Yes"; format=Flowed'))
    assert actual == ["telescopex", "ann"]
