"""The effect of decay under concept drift. The plot is written to .benchmarks/drift.png."""

import numpy as np
from matplotlib.figure import Figure

from bench.accuracy import run_online_protocol
from bench.workloads import get_corpus, get_spam_mask
from fastnb import Classifier
from tests.support import ROOT
from tools.corpora import MAIL_CORPORA

HALF_LIVES = (30, 100, 300, 1000, 3000, 6931, None)


def concatenate_corpora():
    is_spam = np.concatenate([get_spam_mask(name) for name in MAIL_CORPORA])
    return (
        [mail for name in MAIL_CORPORA for mail in get_corpus(name).messages],
        is_spam,
        slice(None),
    )


def build_label_flip_stream():
    """Return a stream in which the second half of the largest mailing list's mail is spam."""
    mails, is_spam = get_corpus("spamassassin").messages, get_spam_mask("spamassassin")
    list_indices = [index for index, mail in enumerate(mails) if b"<fork.xent.com>" in mail]
    flipped_indices = list_indices[len(list_indices) // 2 :]
    is_spam[flipped_indices] = True
    return mails, is_spam, slice(flipped_indices[0], None)


def test_drift_errors_are_recorded_per_half_life(metrics, is_quick):
    figure, half_lives = (
        Figure((9, 3.2), layout="constrained"),
        HALF_LIVES[1::2] if is_quick else HALF_LIVES,
    )
    error_axes, size_axes = figure.subplots(1, 2)
    for title, (mails, is_spam, evaluated_slice) in (
        ("corpora chained", concatenate_corpora()),
        ("a sender turns", build_label_flip_stream()),
    ):
        error_counts, token_counts = [], []
        for half_life in half_lives:
            classifier = Classifier(half_life=half_life)
            is_misclassified = (
                run_online_protocol(mails, is_spam, classifier) > classifier.settings.threshold
            ) != is_spam
            error_counts.append(is_misclassified[evaluated_slice].sum())
            token_counts.append(classifier.info().tokens)
            metrics.record_low(
                f"{title}, half-life {half_life}: errors",
                error_counts[-1],
                note=f"{token_counts[-1]} tokens",
            )
        error_axes.plot(list(map(str, half_lives)), error_counts, "o-", label=title)
        size_axes.plot(list(map(str, half_lives)), np.array(token_counts) / 1000, "o-")
    error_axes.set(xlabel="half-life", ylabel="errors", ylim=(0, None))
    size_axes.set(xlabel="half-life", ylabel="thousands of tokens at the end", ylim=(0, None))
    error_axes.legend()
    (ROOT / ".benchmarks").mkdir(exist_ok=True)
    figure.savefig(ROOT / ".benchmarks" / "drift.png", dpi=90)
