"""The HTML report: its content, and its layout in Chromium."""

import dataclasses
import datetime
import html
import itertools
import math
import os
import re
import subprocess

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import fastnb
from fastnb.evaluation import Dataset, evaluate, plots, report, summaries, tune
from fastnb.results import Clue
from tests.support import build_mixed_mail, find_program

XSS_PAYLOAD = '<script>document.title="run"</script><img src=x onerror=alert(1)>'
SUBJECT = f"{XSS_PAYLOAD} {'unbroken' * 15}"
# The report forbids scripts, so the script that measures its width runs in a parent page.
PARENT_PAGE = """<iframe width=390 srcdoc="{0}"></iframe><iframe width=1280 srcdoc="{0}"></iframe>
<script>onload = () => document.title = [0, 1].map(i => frames[i].document.documentElement)
  .map(page => page.scrollWidth - page.clientWidth).join()</script>"""


@pytest.fixture(scope="module")
def evaluation():
    """An evaluation of data in which one spam is labelled ham."""
    mails, labels = build_mixed_mail(200)
    mails[301] = re.sub(rb"Subject: .*", f"Subject: {SUBJECT}".encode(), mails[301])
    labels[301] = "ham"
    data = Dataset.from_messages(mails, labels)
    data.name = data.sources[301] = XSS_PAYLOAD + "/subdir" * 30
    return evaluate(data, protocol="kfold", seed=7)


@pytest.fixture(scope="module")
def page(evaluation):
    return report.as_html(evaluation)


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def render_dom(page, directory):
    (path := directory / "report.html").write_text(page)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [find_program("chromium"), *flags.split(), f"--user-data-dir={directory}/profile"]
    return subprocess.run(
        [*command, "--dump-dom", path.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout


def test_analysis_finds_mislabelled_mail(evaluation, page):
    analysis = evaluation.analysis
    assert [error.subject for error in analysis.suspect_labels] == [SUBJECT]
    assert {kind.kind: kind.false_positives for kind in analysis.kinds} == {
        "plain text": 1,
        "Latin script": 1,
    }
    assert analysis.informative_tokens[0].bits > 0.9 and "check this label" in page


def test_report_describes_data_and_method(evaluation, page):
    text, clue = extract_text(page), evaluation.analysis.mistakes[0].clues[0]
    for expected in (
        "Spam filter evaluation",
        "201 ham and 199 spam",
        "Seed 7",
        f"Version fastnb {fastnb.__version__}",
        f"{clue.token} · {clue.zone}",
        "log loss baseline",
        "Half-life, in messages 6,931",
    ):
        assert expected in text
    date = datetime.date.fromisoformat(re.search(r"Date (\S+)", text)[1])
    assert (datetime.date.today() - date).days in (0, 1)
    assert {"Calibration", "Decay"} < set(re.findall(r'<img alt="([^"]*)"', page))


@pytest.mark.long
def test_report_escapes_mail_content(page, tmp_path):
    dom = render_dom(page, tmp_path)
    assert "<title>fastnb report: &lt;script&gt;" in dom and "<bdi>&lt;script&gt;document" in dom
    resources = re.findall(r'<(?:img|script|link)\b(?:[^>]*src="(data:image))?', dom)
    assert resources == ["data:image"] * len(plots.TEST_PLOTS + plots.EXPERIMENT_PLOTS)


@pytest.mark.long
def test_report_has_no_horizontal_overflow_on_phone_or_desktop(page, tmp_path):
    assert "<title>0,0</title>" in render_dom(PARENT_PAGE.format(html.escape(page)), tmp_path)


@pytest.mark.parametrize("plot", [*plots.TEST_PLOTS, *plots.EXPERIMENT_PLOTS], ids=lambda p: p[0])
def test_tick_labels_do_not_overlap(plot, evaluation):
    figure = plot.create_figure(evaluation)
    FigureCanvasAgg(figure).draw()
    labels = figure.axes[0].get_xticklabels(which="both")
    boxes = [label.get_window_extent() for label in labels if label.get_text()]
    assert len(boxes) > 2
    if angle := math.radians(labels[0].get_rotation()):
        # The bounding boxes of rotated labels overlap even when their text does not.
        gap = min(b.x1 - a.x1 for a, b in itertools.pairwise(boxes)) * math.sin(angle)
        assert gap > labels[0].get_size() * figure.dpi / 72
    else:
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_score_plot_range_excludes_outlier(evaluation):
    scores = [-5 + 10 * is_spam + i % 7 / 7 for i, is_spam in enumerate(evaluation.is_spam)]
    result = dataclasses.replace(evaluation, scores=[5000.0, *scores[1:]])
    axes = plots.TEST_PLOTS[0].create_figure(result).axes[0]
    assert axes.get_xlim()[1] < 10 and "1 further out" in axes.get_xlabel()


def test_clue_notes_cover_only_displayed_special_clues(evaluation):
    def get_notes(*clues):
        error = evaluation.analysis.mistakes[0]
        clues = [Clue(token, zone, 0, 0, -1) for token, zone in clues]
        return summaries.format_clue_notes([dataclasses.replace(error, clues=clues)])

    assert get_notes(("trait", "body"), ("form", "header:subject")) == []
    unfamiliar_note, shape_note = get_notes(("#unfamiliar", "header"), ("a/a", "form:content-type"))
    assert "is no token" in unfamiliar_note and "shape of a header field" in shape_note


def test_truncated_text_ends_with_ellipsis():
    texts = [f"{phrase * 20}{n}" for n in range(30) for phrase in ("lunch at ", "cheap pills ")]
    result = evaluate(Dataset.from_messages(texts, ["ham", "spam"] * 30), threshold=1000)
    assert result.analysis.mistakes[0].subject == ("cheap pills " * 20)[:100] + "…"


def test_stored_model_report_has_no_experiments(trained_classifier):
    text = extract_text(
        report.as_html(
            evaluate(Dataset.from_messages(*build_mixed_mail(90)), model=trained_classifier)
        )
    )
    assert "Left out 120 message(s)" in text and "Experiments" not in text


def test_tuning_report_shows_defaults_and_trials():
    text = extract_text(
        report.as_html(tune(Dataset.from_messages(*build_mixed_mail(20)), analyse=True))
    )
    assert re.search(r"tuned( [\d.]+){4} defaults( [\d.]+){4} ", text)
    assert "Settings tried" in text and "6,931 (start)" in text
