"""Online ranking, verdicts, calibration and label noise, compared with the installed peers."""

import statistics

import pytest

from bench.accuracy import compute_best_threshold_cost, compute_online_metrics, run_online_protocol
from bench.peers.online import get_peer_scores
from bench.recorder import format_peer_metrics
from bench.workloads import get_corpus, get_spam_mask
from fastnb import Classifier
from fastnb.evaluation.metrics import compute_roca_interval, compute_roca_percent
from tools.corpora import LABELLED_CORPORA


def test_online_accuracy_exceeds_peers(metrics, is_quick):
    roca_ratios = []
    for name in LABELLED_CORPORA:
        is_spam, scores_by_peer = get_spam_mask(name), get_peer_scores(name, is_quick=is_quick)
        scores = run_online_protocol(get_corpus(name).messages, is_spam, Classifier())
        result = compute_online_metrics(scores, is_spam)
        peer_rocas = {
            peer: compute_roca_percent(peer_scores, is_spam)
            for peer, peer_scores in scores_by_peer.items()
        }
        peer_costs = {
            peer: compute_best_threshold_cost(peer_scores, is_spam)
            for peer, peer_scores in scores_by_peer.items()
        }
        best_roca, best_cost = min(peer_rocas.values()), min(peer_costs.values())
        interval = "{:.3f} to {:.3f}".format(*compute_roca_interval(scores, is_spam))
        metrics.record_low(f"{name}: (1-ROCA)%", result.roca, best_roca / 2, f"({interval})")
        for peer, roca in peer_rocas.items():
            metrics.record_low(f"{name}: (1-ROCA)% of {peer}", roca)
        metrics.record_low(
            f"{name}: 10 x lost + missed",
            result.cost,
            best_cost - 1,
            format_peer_metrics(peer_costs),
        )
        metrics.record_low(f"{name}: calibration error", result.calibration_error, 0.02)
        metrics.record_low(f"{name}: log loss against the best fit", result.log_loss_ratio, 1.25)
        roca_ratios.append(result.roca / best_roca)
    metrics.record_low(
        "(1-ROCA)% against the best peer, geometric mean",
        statistics.geometric_mean(roca_ratios),
        1 / 3,
    )


@pytest.mark.parametrize("name", LABELLED_CORPORA)
def test_ranking_with_label_noise_matches_best_peer(metrics, is_quick, name):
    is_spam = get_spam_mask(name)
    peer_rocas = {
        peer: compute_roca_percent(scores, is_spam)
        for peer, scores in get_peer_scores(name, flip_rate=0.03, is_quick=is_quick).items()
    }
    roca = compute_roca_percent(
        run_online_protocol(get_corpus(name).messages, get_spam_mask(name, 0.03), Classifier()),
        is_spam,
    )
    metrics.record_low(
        f"{name}, 3% wrong labels: (1-ROCA)%",
        roca,
        min(peer_rocas.values()),
        format_peer_metrics(peer_rocas),
    )
