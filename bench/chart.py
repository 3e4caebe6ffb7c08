"""Draw the README's chart of speed and accuracy from the metrics that `bench --save` wrote.

python -m bench.chart METRICS.json [IMAGE.png]
"""

import json
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.peers.online import MAIL_PEERS
from tests.support import ROOT
from tools.corpora import LABELLED_CORPORA

Metrics = dict[str, float]
BENCHMARK_FILTER = "(large_mbox and spamassassin) or score_many or test_online"
FASTNB_COLOUR, PEER_COLOUR = "#0b62c4", "#9aa0a6"
PEER_MARKERS = [
    ("s", "#d55e00"),
    ("^", "#009e73"),
    ("v", "#e69f00"),
    ("D", "#cc79a7"),
    ("X", "#666"),
]


def get_mailbox_speeds(metrics: Metrics) -> Metrics:
    fastnb_speed = metrics["spamassassin mbox: MB/s"]
    peer_speed = fastnb_speed / metrics["spamassassin mbox: times bogofilter"]
    single_thread_speed = peer_speed * metrics["spamassassin mbox, one thread: times bogofilter"]
    return {
        "fastnb": fastnb_speed,
        "fastnb, one thread": single_thread_speed,
        "bogofilter": peer_speed,
    }


def get_text_speeds(metrics: Metrics) -> Metrics:
    fastnb_speed, peers = metrics["score_many: MB/s"], ("Vowpal Wabbit", "fastText", "scikit-learn")
    return {"fastnb": fastnb_speed} | {
        peer: fastnb_speed / metrics[f"score_many: times {peer}"] for peer in peers
    }


def draw_speeds(axes: Axes, title: str, speeds: Metrics) -> None:
    colours = [FASTNB_COLOUR if name.startswith("fastnb") else PEER_COLOUR for name in speeds]
    axes.bar_label(
        axes.barh(list(speeds), speeds.values(), color=colours), fmt="{:,.0f}", padding=3
    )
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.set(xlabel="MB/s (more is better)", xlim=(0, 1.15 * max(speeds.values())))
    axes.invert_yaxis()


def draw_accuracy(axes: Axes, metrics: Metrics) -> None:
    fastnb_rocas = [metrics[f"{name}: (1-ROCA)%"] for name in LABELLED_CORPORA]
    axes.plot(
        fastnb_rocas, LABELLED_CORPORA, "o", color=FASTNB_COLOUR, markersize=10, label="fastnb"
    )
    for peer, (marker, colour) in zip(MAIL_PEERS, PEER_MARKERS, strict=True):
        peer_rocas = [metrics[f"{name}: (1-ROCA)% of {peer.title}"] for name in LABELLED_CORPORA]
        axes.plot(peer_rocas, LABELLED_CORPORA, marker, color=colour, alpha=0.8, label=peer.title)
    title = "Ranking errors, learning one message at a time"
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.set(xscale="log", xlabel="(1-ROCA)%, log scale (less is better)", ylabel="corpus")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="#e5e5e5")
    axes.invert_yaxis()
    axes.legend(loc="center right", fontsize="small", framealpha=1)


def draw_chart(metrics: Metrics) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    panels = figure.subplot_mosaic(
        [["mail", "accuracy"], ["texts", "accuracy"]], width_ratios=[2, 3]
    )
    draw_speeds(panels["mail"], "Scoring the SpamAssassin mbox", get_mailbox_speeds(metrics))
    draw_speeds(panels["texts"], "Scoring Enron texts, one thread", get_text_speeds(metrics))
    draw_accuracy(panels["accuracy"], metrics)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main(metrics_path: str, image_path: str | Path = ROOT / "docs/images/peers.png") -> None:
    try:
        figure = draw_chart(json.loads(Path(metrics_path).read_text()))
    except KeyError as name:
        sys.exit(
            f"{metrics_path} has no metric {name}. With the peers and the corpora installed, run:\n"
            f'python3 tools/run.py bench -k "{BENCHMARK_FILTER}" --save {metrics_path}'
        )
    figure.savefig(image_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
