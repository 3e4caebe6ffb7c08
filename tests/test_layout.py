"""The source keeps the structure that docs/architecture.md describes, and its doctests pass."""

import ast
import doctest
import graphlib
import importlib
import subprocess
import sys

import pytest

from tests.support import ROOT, SPAM

SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "fastnb").rglob("*.py"))
}
TREES = {module: ast.parse(path.read_text()) for module, path in SOURCE_PATHS.items()}
# A module may import only from its own layer and from those below it.
LAYERS = [
    ("__main__", "cli"),
    ("delivery", "evaluation", "sklearn", "river"),
    ("__init__", "classifier", "multiclass", "models"),
    ("base_classifier",),
    ("store",),
    ("model",),
    ("inputs",),
    ("results", "settings"),
    ("kernels",),
    ("runtime",),
    ("errors", "progress", "version"),
]


def iter_imported_modules(tree):
    """Include lazy imports, and those in functions or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would escape these tests"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


IMPORT_GRAPH = {
    module: set(iter_imported_modules(tree)) & set(TREES) for module, tree in TREES.items()
}
IMPORT_EDGES = [(module, target) for module in TREES for target in sorted(IMPORT_GRAPH[module])]


def get_layer_index(module):
    name = [*module.split("."), "__init__"][1]
    return next(index for index, names in enumerate(LAYERS) if name in names)


def test_imports_never_point_to_a_higher_layer():
    assert [
        (module, target)
        for module, target in IMPORT_EDGES
        if get_layer_index(target) < get_layer_index(module)
    ] == []


def test_import_graph_has_no_cycle():
    # A cycle raises graphlib.CycleError, which lists its modules.
    assert set(graphlib.TopologicalSorter(IMPORT_GRAPH).static_order()) == set(TREES)


def test_python_side_imports_only_abi_from_kernels():
    assert [
        (module, target)
        for module, target in IMPORT_EDGES
        if target.startswith("fastnb.kernels.") and not target.startswith("fastnb.kernels.abi")
        if not module.startswith("fastnb.kernels.") or module.startswith("fastnb.kernels.abi")
    ] == []


@pytest.mark.parametrize(
    ("command", "unneeded_modules"),
    [
        (
            ["filter"],
            {
                "argparse",
                "fastnb.inputs.mailboxes.mailbox",
                "fastnb.model.row_format",
                "fastnb.store.sqlite.commit",
            },
        ),
        (["score", "-"], {"csv", "fastnb.inputs.accounts", "fastnb.store.sqlite.saving"}),
    ],
)
def test_command_leaves_unneeded_lazy_imports_unresolved(model_path, command, unneeded_modules):
    program = (
        "import sys; from fastnb.cli import main; main(); print(*sys.modules, file=sys.stderr)"
    )
    arguments = [sys.executable, "-c", program, *command, "--model", model_path]
    process = subprocess.run(arguments, input=SPAM, capture_output=True, check=True)
    imported_modules = set(process.stderr.decode().split())
    assert "fastnb.classifier" in imported_modules
    assert {name for name in unneeded_modules if name.startswith("fastnb")} <= set(TREES)
    assert imported_modules.isdisjoint(
        {"numba", "numpy", "tqdm", "fastnb.multiclass", *unneeded_modules}
    )


def iter_undocumented_names(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            is_overload = "overload" in map(ast.unparse, node.decorator_list)
            if not (ast.get_docstring(node) or is_overload):
                yield (node.name,)
            # The kernels themselves document the methods of KernelApi.
            if isinstance(node, ast.ClassDef) and node.name != "KernelApi":
                yield from ((node.name, *names) for names in iter_undocumented_names(node.body))


def is_inherited_method(module, names):
    """A base class in fastnb must declare the method, and is itself checked for the docstring."""
    bases = getattr(getattr(importlib.import_module(module), names[0]), "__mro__", ())[1:]
    return any(base.__module__ in TREES and names[-1] in vars(base) for base in bases)


def test_public_names_have_docstrings():
    assert [
        ".".join((module, *names))
        for module, tree in TREES.items()
        for names in iter_undocumented_names(tree.body)
        if len(names) == 1 or not is_inherited_method(module, names)
    ] == []


@pytest.mark.parametrize(
    "module", [module for module, path in SOURCE_PATHS.items() if ">>> " in path.read_text()]
)
def test_doctests_pass(module):
    failure_count, attempt_count = doctest.testmod(importlib.import_module(module))
    assert attempt_count and not failure_count
