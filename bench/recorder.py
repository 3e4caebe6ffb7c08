"""Record a run's metrics and their targets, and print, save and compare them with a baseline."""

import json
import operator
from pathlib import Path
from typing import NamedTuple

# A metric that is worse than its baseline by more than this factor is a regression.
REGRESSION_FACTOR = 1.2


def format_peer_metrics(peer_values: dict[str, float]) -> str:
    """Format `peer_values` for a metric's `note`."""
    return ", ".join(f"{name} {value:.3g}" for name, value in peer_values.items())


class Metric(NamedTuple):
    value: float
    is_higher_better: bool
    target: float | None
    note: str

    @property
    def is_target_met(self) -> bool:
        compare = operator.ge if self.is_higher_better else operator.le
        return self.target is None or bool(compare(self.value, self.target))


class MetricRecorder:
    def __init__(self, baseline_path: Path | None) -> None:
        self.by_name: dict[str, Metric] = {}
        self.baseline: dict[str, float] = (
            json.loads(baseline_path.read_text()) if baseline_path else {}
        )

    def record_high(
        self, name: str, value: float, min_value: float | None = None, note: str = ""
    ) -> None:
        """Record a metric for which higher is better."""
        self.by_name[name] = Metric(float(value), True, min_value, note)

    def record_low(
        self, name: str, value: float, max_value: float | None = None, note: str = ""
    ) -> None:
        """Record a metric for which lower is better."""
        self.by_name[name] = Metric(float(value), False, max_value, note)

    def describe_failures(self, name: str) -> str:
        metric, baseline_value = self.by_name[name], self.baseline.get(name)
        failures = [] if metric.is_target_met else ["MISSED"]
        if baseline_value is not None:
            numerator, denominator = (
                (baseline_value, metric.value)
                if metric.is_higher_better
                else (metric.value, baseline_value)
            )
            failures += [f"REGRESSED from {baseline_value:.4g}"] * (
                numerator > REGRESSION_FACTOR * denominator + 1e-6
            )
        return ", ".join(failures)

    def format_line(self, name: str) -> str:
        metric = self.by_name[name]
        sign = ">=" if metric.is_higher_better else "<="
        target = "" if metric.target is None else f"{sign} {metric.target:.4g}"
        annotation = f"{self.describe_failures(name)} {metric.note}".strip()
        return f"{name:<72}{metric.value:>10.4g}  {target:<11}{annotation}".rstrip()

    def save(self, path: Path) -> None:
        path.write_text(
            json.dumps({name: metric.value for name, metric in self.by_name.items()}, indent=1)
        )
