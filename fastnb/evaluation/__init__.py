"""Evaluate and tune a classifier on labelled messages, without changing any stored model.

Build a `Dataset` and pass it to `evaluate` or `tune`. Each has an example.
"""

from importlib.util import find_spec

from fastnb.errors import MissingExtraError

if missing_modules := [
    name for name in ("sklearn", "snowballstemmer", "matplotlib", "jinja2") if not find_spec(name)
]:
    raise MissingExtraError(
        f"evaluation needs {', '.join(missing_modules)}: install fastnb's extra, with "
        "pip install '.[evaluate]' in its source directory"
    )

from fastnb.evaluation.analysis import evaluate
from fastnb.evaluation.dataset import Dataset
from fastnb.evaluation.results import Evaluation, Figures, Tuning
from fastnb.evaluation.splits import Split
from fastnb.evaluation.tuning import tune

__all__ = ["Dataset", "Evaluation", "Figures", "Split", "Tuning", "evaluate", "tune"]
