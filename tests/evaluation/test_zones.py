"""Evaluation distinguishes the `alternative` and `trait` zones, which share their zone bits."""

import pytest

from fastnb import Settings
from fastnb.evaluation import Dataset, evaluate
from fastnb.evaluation.analysis import count_errors_by_kind, find_informative_tokens
from fastnb.evaluation.features import FeatureVariants
from fastnb.model.explaining import trace_tokens
from tests.support import build_mixed_mail, build_multipart


def build_alternative(plain_text, html, number=0):
    parts = (f"Content-Type: text/plain\n\n{plain_text}", f"Content-Type: text/html\n\n{html}")
    return (
        f"Message-ID: <{number}@x>\n{build_multipart('b', *parts, subtype='alternative')}".encode()
    )


def build_padded_dataset(*messages):
    mails, labels = build_mixed_mail(20)
    return Dataset.from_messages([*messages, *mails], ["spam"] * len(messages) + labels)


@pytest.mark.parametrize(
    ("name", "zone"),
    [("no plain alternative of HTML", "alternative"), ("no text traits", "trait")],
)
def test_ablation_removes_only_named_zone(name, zone):
    messages = build_alternative("harmless words", "<b>pills</b>"), "Win a prize"
    data = build_padded_dataset(*messages)
    batch = dict(FeatureVariants(data).iter_variants(data.usable_indices, Settings()))[name]
    removed_zones = {
        token.zone
        for index, message in enumerate(messages)
        for key, token in zip(*trace_tokens(message, pairs=True, traits=True), strict=True)
        if key not in list(batch.copy_keys(index).view)
    }
    assert removed_zones == {zone}


def test_ablation_omits_absent_or_unused_zones():
    data = build_padded_dataset("Win a prize")
    names = dict(
        FeatureVariants(data).iter_variants(
            data.usable_indices, Settings.from_options(rule="counts")
        )
    ).keys()
    assert not names & {"no plain alternative of HTML", "no text traits"}


def test_duplicates_are_grouped_by_visible_text():
    data = build_padded_dataset(
        build_alternative("some padding", "pills", 0),
        build_alternative("other padding", "pills", 1),
        build_alternative("watches", "<img src=x>", 2),
        build_alternative("watches", "<img src=x>", 3),
        build_alternative("loans", "<img src=x>", 4),
    )
    assert data.duplicate_groups[:5].tolist() == [0, 0, 2, 2, 4]


def test_error_kinds_distinguish_text_from_html_alternative():
    data = build_padded_dataset("Win a prize", build_alternative("привет", ""))

    def get_kinds(index):
        indices = data.usable_indices[index : index + 1]
        return {kind.kind for kind in count_errors_by_kind(data, indices, indices * 0)}

    assert get_kinds(0) == {"plain text", "Latin script"}
    assert get_kinds(1) == {"HTML", "Cyrillic script"}


def test_traits_are_informative_only_under_adaptive_rule():
    texts = [text for n in range(100, 150) for text in (f"word{n} x", f"word{n} x {n}{n}{n}")]
    data = Dataset.from_messages(texts, ["ham", "spam"] * 50)
    top_token = evaluate(data).analysis.informative_tokens[0]
    assert (top_token.zone, top_token.bits) == ("trait", pytest.approx(1))
    assert {top_token.ham, top_token.spam} == {0, 30}
    tokens = find_informative_tokens(
        data, data.usable_indices, Settings.from_options(rule="counts", pairs=False)
    )
    assert not [token for token in tokens if token.zone == "trait" or " " in token.token]
