"""Convert a result to JSON data, or to a self-contained HTML report."""

import base64
import dataclasses
import datetime
import io
from typing import Any

lazy import jinja2

from fastnb import __version__
from fastnb.errors import escape_unprintable
from fastnb.evaluation import summaries
from fastnb.evaluation.results import ClassEvaluation, Evaluation, Tuning
lazy from fastnb.evaluation import plots


def _to_json_value(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _to_json_value(member) for name, member in value.items()}
    return list(map(_to_json_value, value)) if isinstance(value, list | tuple) else value


def as_json_data(result: Evaluation | Tuning | ClassEvaluation) -> dict[str, Any]:
    """Return all of `result`, with the fields of its metrics and analysis at the top level."""
    data: dict[str, Any] = _to_json_value(result)
    if isinstance(result, Tuning):
        comparisons = {
            name: data[name]["figures"]
            | {"settings": data[name]["settings"], "cost": result.cost(evaluation)}
            for name, evaluation in (("baseline", result.baseline), ("defaults", result.defaults))
        }
        tuning_fields = {name: data[name] for name in ("threshold", "trials", "cost_ratio")}
        tuning_fields["cost"] = result.cost(result.test)
        return as_json_data(result.test) | tuning_fields | comparisons
    data["version"] = __version__
    if isinstance(result, Evaluation):
        data["left_out"] = result.model.left_out if result.model else 0
    return dict(data.pop("figures") | (data.pop("analysis", None) or {}) | data)


def _describe_run(result: Evaluation) -> dict[str, str]:
    """Return the details needed to reproduce the run, by display name."""
    data = result.data
    details = {"Data": f"{data.name}: {data.ham:,} ham and {data.spam:,} spam"}
    if result.model:
        details["Model"] = result.model.path or "a Classifier given in Python"
    return details | {
        "Protocol": result.protocol,
        "Seed": f"{result.seed}{' (not used)' * bool(result.model)}",
        "Date": datetime.date.today().isoformat(),
        "Version": f"fastnb {__version__}",
    }


def _format_value(value: object) -> str:
    """Format `value` on one line, with control characters escaped. The template escapes HTML."""
    if isinstance(value, int):
        return f"{value:,}"
    return escape_unprintable(" ".join(str(value).split()))


def as_html(result: Evaluation | Tuning) -> str:
    """Return a page with embedded plots. It quotes messages, and `result` must have an analysis."""
    tuning, evaluation = (result, result.test) if isinstance(result, Tuning) else (None, result)
    if (analysis := evaluation.analysis) is None:
        raise ValueError("result has no analysis: pass analyse=True to evaluate or tune")

    def render_plot(plot: plots.Plot) -> tuple[plots.Plot, str]:
        image = io.BytesIO()
        plot.create_figure(evaluation).savefig(image, format="svg", metadata={"Date": None})
        return plot, base64.b64encode(image.getvalue()).decode()

    experiment_plots = plots.EXPERIMENT_PLOTS if analysis.ablation else ()
    loader = jinja2.PackageLoader("fastnb.evaluation", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["format_value"] = _format_value
    return environment.get_template("report.html").render(
        run_details=_describe_run(evaluation),
        summaries=summaries,
        result=evaluation,
        analysis=analysis,
        tuning=tuning,
        test_plots=list(map(render_plot, plots.TEST_PLOTS)),
        experiment_plots=list(map(render_plot, experiment_plots)),
    )
