"""Trait tokens, which describe the shape of a plain text."""

import pytest

import fastnb
from fastnb import Classifier
from tests.support import SPAM


def extract_traits(text):
    trait_texts = (
        token.text for token in fastnb.tokens(text, traits=True) if token.zone == "trait"
    )
    return [tuple(text[1:].split("=", 1)) for text in trait_texts]


def test_text_yields_all_traits():
    assert extract_traits(" WIN 12345 prizes, now!!! ") == [
        ("opens", "win"), ("opens", "win #n5"), ("bytes", "24"), ("digits", "4"),
        ("capitals", "3"), ("lower", "8"), ("non-ascii", "0"), ("spaces", "3"), ("marks", "4"),
        ("starts", "AA 99"), ("ends", "aa!!"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "start_shape", "end_shape"),
    [
        ("a", "a", "a"),
        ("Привет, мир 😀", "xx", " xx 😀"),
        ("【银行】您好。", "【xx】xx", "xx】xx。"),
    ],
)
def test_start_and_end_shapes_are_measured_in_characters(text, start_shape, end_shape):
    assert extract_traits(text)[-2:] == [("starts", start_shape), ("ends", end_shape)]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7, 63, 64, 65, 100, 5000])
def test_counts_are_rounded_to_two_steps_per_doubling(size):
    steps = [step << shift for shift in range(13) for step in (1, 3)]
    assert dict(extract_traits("a" * size))["lower"] == str(
        max(step for step in steps if step <= size)
    )


@pytest.mark.parametrize("message", ["", " ... ", SPAM])
def test_mail_and_wordless_text_have_no_traits(message):
    assert not extract_traits(message)


def test_only_adaptive_rule_scores_traits():
    texts = [text for i in range(20) for text in (f"see you at {i}", f"WIN{i}X 5550{i}!!!")]
    for rule, uses_traits in (("adaptive", True), ("counts", False)):
        classifier = Classifier(rule=rule)
        classifier.learn_many(texts, ["ham", "spam"] * 20)
        assert (
            classifier.score("GRAB 987654321") > classifier.score("we go by car")
        ) == uses_traits
