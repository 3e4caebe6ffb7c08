"""Convert NumPy, pandas and pyarrow scalars to Python values without importing those libraries."""

import sys
from typing import Any


def is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """Test `isinstance` without an import: if an instance exists, its module is already loaded."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(
        value, tuple([getattr(module, name, ()) for name in class_names])
    )


def to_microseconds(values: Any) -> Any:
    """Cast NumPy times to microseconds, since nanoseconds convert to plain Python integers."""
    kind = values.dtype.kind
    return values.astype(f"{kind}8[us]") if kind in "mM" else values


def to_python_value(value: Any) -> Any:
    """Return `value` as a Python value, with None for NaN and for each library's null."""
    if is_instance(value, "pyarrow", "Scalar"):
        value = value.as_py()
    elif is_instance(value, "numpy", "void") and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    elif is_instance(value, "numpy", "generic"):
        value = to_microseconds(value).item()
    if isinstance(value, float):
        return None if value != value else value
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else value
