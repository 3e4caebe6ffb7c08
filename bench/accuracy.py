"""The online protocol and its metrics. Run it as a program to evaluate a change quickly:

python -m bench.accuracy [--mistakes] [OPTION=VALUE ...]
"""

import ast
import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from bench.peers.online import get_peer_scores
from bench.workloads import get_corpus, get_spam_mask, to_label_names
from fastnb import Classifier, Settings, tokens
from fastnb.evaluation import metrics
from fastnb.evaluation.dataset import BoolArray, Scores
from tools.corpora import LABELLED_CORPORA


def run_online_protocol(messages: list[Any], is_spam: BoolArray, classifier: Classifier) -> Scores:
    """Score each message and then learn it. Return the scores."""
    scores = []
    for message, label in zip(messages, to_label_names(is_spam), strict=True):
        scores.append(classifier.score(message))
        classifier.learn(message, label)
    return np.array(scores)


def drop_warm_up(scores: Scores, is_spam: BoolArray) -> tuple[Scores, BoolArray]:
    """Drop the messages scored before ten of each class had been learned."""
    start = np.argmax((np.cumsum(is_spam) >= 10) & (np.cumsum(~is_spam) >= 10)) + 1
    return scores[start:], is_spam[start:]


def compute_best_threshold_cost(scores: Scores, is_spam: BoolArray) -> float:
    false_positives, false_negatives, _ = metrics.count_errors_by_threshold(
        *drop_warm_up(scores, is_spam)
    )
    return float((10 * false_positives + false_negatives).min())


class OnlineMetrics(NamedTuple):
    roca: float
    cost: int
    calibration_error: float
    log_loss_ratio: float  # relative to the best two-parameter fit to the same scores


def compute_online_metrics(scores: Scores, is_spam: BoolArray) -> OnlineMetrics:
    roca = metrics.compute_roca_percent(scores, is_spam)
    scores, is_spam = drop_warm_up(scores, is_spam)
    is_predicted_spam = scores > Settings().threshold
    fitted_scores = (
        LogisticRegression(C=1e9).fit(scores[:, None], is_spam).decision_function(scores[:, None])
    )
    return OnlineMetrics(
        roca,
        int(10 * (is_predicted_spam & ~is_spam).sum() + (is_spam & ~is_predicted_spam).sum()),
        metrics.compute_binary_calibration_error(scores, is_spam),
        metrics.compute_log_loss(scores, is_spam)
        / metrics.compute_log_loss(fitted_scores, is_spam),
    )


def main(arguments: list[str]) -> None:
    assignments = (argument.split("=") for argument in arguments if "=" in argument)
    options = {name: ast.literal_eval(value) for name, value in assignments}
    print(f"{'':<14}{'(1-ROCA)%':>10}  of peer  cost  of peer     ECE  log loss")
    for name in LABELLED_CORPORA:
        messages, is_spam = get_corpus(name).messages, get_spam_mask(name)
        scores = run_online_protocol(messages, is_spam, Classifier(**options))
        roca, cost, error, ratio = compute_online_metrics(scores, is_spam)
        peer_scores = get_peer_scores(name, is_quick=True).values()
        peer_roca = min(metrics.compute_roca_percent(row, is_spam) for row in peer_scores)
        peer_cost = min(compute_best_threshold_cost(row, is_spam) for row in peer_scores)
        print(
            f"{name:<14}{roca:10.3f}{roca / peer_roca:9.2f}{cost:6}{cost / peer_cost:9.2f}"
            f"{error:8.3f}{ratio:10.2f}"
        )
        for index in np.argsort(np.where(is_spam, scores, -scores))[
            : 10 * ("--mistakes" in arguments)
        ]:
            words = [
                token.text for token in tokens(messages[index], pairs=False) if token.zone == "body"
            ]
            label = get_corpus(name).labels[index]
            print(f"  #{index:<6}{label:<5}{scores[index]:+6.1f}  {' '.join(words)!a:.76}")


if __name__ == "__main__":
    main(sys.argv[1:])
