"""Mappings as messages: the tokens of each value type, and isolation between fields."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import types
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastnb
from fastnb import Classifier
from fastnb.inputs.chunks import encode_message
from fastnb.inputs.messages import iter_message_chunks
from fastnb.kernels.abi.constants import MAX_FIELDS, MAX_TEXT_BYTES, MAX_TOKENS
from fastnb.model.explaining import trace_tokens
from fastnb.model.tokenising import tokenise_message
from tests.support import SPAM, build_mixed_mail

COMMENT = {
    "text": "Cheap pills at http://pills.example.com now!",
    "author": "Pill Shop",
    "email": "sales@mail.example.org",
    "ip": "203.0.113.9",
    "tags": ["first post"],
}
ANY_TEXT = st.text(st.characters() | st.sampled_from("\0\1\xfd\xfe\xff%:@./<> 1a"))


def get_keys(message):
    return tokenise_message(*encode_message(message), pairs=True).keys.view.tolist()


def get_token_texts(value, name="field"):
    tokens = fastnb.tokens({name: value}, pairs=False)
    assert {token.zone for token in tokens} <= {f"field:{name}"}
    return [token.text for token in tokens]


def build_comments(count=40):
    records = [
        {"text": f"nice song {'abc'[i % 3]}", "ip": f"{'10.0.0' if i % 2 else '10.9.9'}.{i}"}
        for i in range(count)
    ]
    return records, ["ham", "spam"] * (count // 2)


@given(ANY_TEXT)
def test_text_field_matches_plain_text(text):
    assert get_keys({"text": text}) == get_keys({"text": text, "other": None}) == get_keys(text)
    assert fastnb.tokens({"text": text}, traits=True) == fastnb.tokens(text, traits=True)


def test_huge_text_field_matches_plain_text():
    text = "a b " * MAX_TEXT_BYTES
    assert get_keys({"text": text}) == get_keys(text)


@pytest.mark.parametrize("text", ["Hello", "Hello there, 22"])
def test_traits_come_from_text_field_and_are_last(text):
    tokens = fastnb.tokens({"html": "<p>words</p>", "author": "Ann Lee", "text": text}, traits=True)
    traits = [token for token in fastnb.tokens(text, traits=True) if token.zone == "trait"]
    assert traits and tokens[-len(traits) :] == traits
    assert (
        get_keys({"html": "words", "text": text})[-len(traits) :] == get_keys(text)[-len(traits) :]
    )


def test_keys_are_independent_of_field_order():
    key_sequences = {
        tuple(get_keys(dict(fields))) for fields in itertools.permutations(COMMENT.items())
    }
    assert key_sequences == {tuple(get_keys(types.MappingProxyType(COMMENT)))}


@pytest.mark.parametrize("value", [*COMMENT.values(), 7, "http://example.com/a"])
def test_each_field_has_separate_namespace(value):
    names = ["text", "html", "subject", "a", "a\0", "A", "", "%b", "n" * 300, "n" * 300 + "x", 0]
    key_sets = [set(get_keys({name: value})) for name in names]
    assert all(key_sets) and len(set().union(*key_sets)) == sum(map(len, key_sets))


@given(st.dictionaries(ANY_TEXT, ANY_TEXT | st.lists(ANY_TEXT), max_size=4))
def test_text_value_cannot_inject_field(record):
    field_keys = [key for name, value in record.items() for key in get_keys({name: value})]
    assert sorted(get_keys(record)) == sorted(field_keys)
    assert trace_tokens(record, pairs=True, traits=True)[0] == get_keys(record)
    assert len(fastnb.tokens(record, traits=True)) == len(field_keys)
    assert get_keys(next(iter_message_chunks([record])).decode_message(0)) == get_keys(record)


def test_bytes_value_cannot_inject_field():
    assert get_token_texts(b"ann\xffrole\xfeadmin\xfdx") == ["ann", "role", "admin", "x"]


class Plan(enum.Enum):
    FREE = "free"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Ann Lee", "ann lee"),
        (" Bob@Mail.Example.co.uk\n", "mail.example.co.uk example.co.uk bob@mail.example.co.uk"),
        ("Bob <bob@example.com>", "example.com bob@example.com bob"),
        ("https://a.example.com/B?c", "a.example.com example.com https://a.example.com/b?c"),
        ("http://bank.com@evil.org", "evil.org http://bank.com@evil.org"),
        ("www.example.com", "www.example.com example.com"),
        ("see http://example.com", "see http example com example.com"),
        ("@bob", "bob"),
        ("203.0.113.9", "203.0.113.9 203.0.113.0/24 203.0.0.0/16"),
        ("::FFFF:203.0.113.9", "203.0.113.9 203.0.113.0/24 203.0.0.0/16"),
        ("[fe80::1%eth0]", "fe80::1 fe80::/64 fe80::/48"),
        ("1.2.3.256", "1 2 3 256 1.2.3.256"),
        ("12:30", "12 30 12:30"),
        ("user7", "user7"),
        ("User1234567", "#x11 user1234567"),
        (1234, "1234 #about=1000"),
        (-56.25, "-56.25 #about=-50"),
        (0.000012345678, "0.0000123457 #about=0.00001"),
        (0, "0 #about=0"),
        (float("inf"), "inf"),
        (True, "true"),
        (Plan.FREE, "free"),
        (datetime.date(2024, 3, 4), "2024-03-04 #weekday=mon"),
        (datetime.datetime(2024, 3, 4, 9, 15), "2024-03-04 #weekday=mon #hour=9"),
    ],
)
def test_field_value_gives_expected_tokens(value, expected):
    assert get_token_texts(value) == expected.split()


@given(st.lists(st.sampled_from([0, 0, 1, 0xAB, 0xDB8, 0xFFFE]), min_size=8, max_size=8))
def test_ipv6_format_matches_ipaddress_module(groups):
    address = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
    networks = [ipaddress.ip_network((address, length), strict=False) for length in (64, 48)]
    assert (
        get_token_texts(address)
        == get_token_texts(address.exploded.upper())
        == [*map(str, (address, *networks))]
    )


@given(st.lists(st.sampled_from(["1", "ab", "", "", "12345", "g", "1.2.3.4"]), max_size=10))
def test_address_detection_matches_ipaddress_module(parts):
    value = ":".join(parts)
    try:
        is_address = bool(ipaddress.ip_address(value))
    except ValueError:
        is_address = False
    assert any("/" in text for text in get_token_texts(value)) == is_address


@pytest.mark.parametrize(
    "values",
    [
        (3, 3.0, "3", np.int8(3), np.float32(3), decimal.Decimal("3.00")),
        (0.1, np.float32(0.1), decimal.Decimal("0.10")),
        (90, datetime.timedelta(seconds=90), np.timedelta64(90 * 10**9, "ns")),
        (False, np.False_, "False"),
        (uuid.UUID(int=0xABC << 90), str(uuid.UUID(int=0xABC << 90)).upper()),
        (
            datetime.date(2024, 3, 4),
            datetime.datetime(2024, 3, 4),
            np.datetime64("2024-03-04", "ns"),
        ),
        tuple(map(datetime.datetime.fromisoformat, ["2024-03-04T23:00Z", "2024-03-05T01:00+02"])),
        (["a", "b"], ("a", "b"), {"b", "a"}, np.array(["a", "b"]), ["a", None, "", "b"]),
    ],
)
def test_equivalent_values_give_same_keys(values):
    expected, *other_keys = (get_keys({"field": value}) for value in values)
    assert expected and all(actual == expected for actual in other_keys)


def test_list_gives_one_token_per_item():
    items = ["First Post", "a@b.com", 3.0, True]
    assert get_token_texts(items) == ["First Post", "a@b.com", "3", "true"]
    times = [datetime.datetime(2024, 3, 4, 9), datetime.time(9)]
    assert get_token_texts(times) == ["2024-03-04", "#hour=9"]
    assert len(set(get_keys({"tags": ["a", "a\0", "x" * 999, "x" * 999 + "y"]}))) == 4
    assert get_token_texts(["é" * 999, "\0" * 999]) == ["é" * 64, r"\x00" * 32]


def test_null_values_give_no_keys():
    pd = pytest.importorskip("pandas")
    for null in (
        None,
        float("nan"),
        np.float32("nan"),
        pd.NA,
        pd.NaT,
        np.datetime64("NaT", "s"),
        [],
    ):
        assert get_keys({"text": null, "html": null, "field": null}) == get_keys({}) == []


def test_html_field_gives_visible_text_only():
    html = '<p>ch<b>eap</b> <i style="display:none">hidden</i><a href="http://x.org">p&#105;lls</a>'
    tokens = fastnb.tokens({"html": html}, pairs=False)
    visible_texts = {token.text for token in tokens if token.zone == "field:html"}
    assert visible_texts == {"cheap", "pills", "x.org"}
    assert {token.zone for token in tokens} == {"field:html", "markup:html"}


@pytest.mark.parametrize("value", [object(), {"nested": 1}, [["nested"]], np.zeros((2, 2)), 1j])
def test_unsupported_value_error_names_field(value):
    with pytest.raises(TypeError, match="field 'extra'"):
        Classifier().score({"text": "hello", "extra": value})
    with pytest.raises(TypeError, match="row 1: field 'extra'"):
        Classifier().score_many([COMMENT, {"extra": value}])


def test_record_rejects_invalid_field_names_and_too_many_fields():
    assert len(get_keys({f"f{i}": "x" for i in range(MAX_FIELDS)})) == MAX_FIELDS
    with pytest.raises(ValueError, match="at most 1024 fields"):
        get_keys({f"f{i}": "x" for i in range(MAX_FIELDS + 1)})
    with pytest.raises(TypeError, match="name must be a str, not None"):
        get_keys({None: "x"})
    with pytest.raises(TypeError, match="not one message"):
        Classifier().score_many(COMMENT)


@pytest.mark.long
def test_huge_fields_do_not_starve_other_fields():
    padding = "a b " * (10 << 20)
    record = {"text": padding, "html": padding, "list": ["\0"] * MAX_TOKENS, "z": "last words"}
    actual_keys = get_keys(record)
    assert len(actual_keys) <= MAX_TOKENS and set(get_keys({"z": "last words"})) <= set(actual_keys)
    assert trace_tokens(record, pairs=True, traits=True)[0] == actual_keys


@pytest.mark.parametrize("rule", ["adaptive", "counts"])
def test_field_is_learned_explained_and_unlearned(rule, tmp_path):
    with Classifier.open(tmp_path / "model", create=True, rule=rule) as classifier:
        classifier.learn_many(*build_comments())
        spam, ham = ({"text": "nice song", "ip": ip} for ip in ("10.0.0.200", "10.9.9.200"))
        spam_score = classifier.score(spam)
        assert spam_score > classifier.score("nice song") > classifier.score(ham)
        assert classifier.score_many([spam, SPAM, "nice", ham])[0] == spam_score
        clues = classifier.explain(spam)
        assert clues[0].zone == "field:ip"
        assert classifier.prior + sum(clue.log_odds for clue in clues) == pytest.approx(
            spam_score, abs=1e-4
        )
        classifier.learn(COMMENT, "spam", id=1)
        assert "field:tags" in {clue.zone for clue in classifier.explain(COMMENT)}
        assert classifier.unlearn(id=1)
        assert "field:tags" not in {clue.zone for clue in classifier.explain(COMMENT)}


def test_record_gets_no_unfamiliarity_penalty():
    classifier = Classifier()
    classifier.learn_many(*build_mixed_mail(100))
    body = SPAM.partition(b"\n\n")[2]
    assert "#unfamiliar" in {clue.token for clue in classifier.explain(b"X-New: a\n\n" + body)}
    record = COMMENT | {"text": body.decode(), "html": "<p>new</p>"}
    assert classifier.score(record) > 0
    assert "#unfamiliar" not in {clue.token for clue in classifier.explain(record)}
