"""The values of pandas and NumPy, with their labels, dates and missing values."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from callsheet.tools.lazy_values import class_names


def from_pandas(value: Any, otherwise: Callable[[Any], Any]) -> Any:
    """A step towards JSON data. `otherwise` takes the values that need no special care."""
    names = class_names(type(value))
    if "pandas.NAType" in names or "pandas.NaTType" in names:
        return None
    if "pandas.Timestamp" in names:
        return value.isoformat()
    if "pandas.DataFrame" in names:
        return _rows(value)
    if "pandas.Series" in names:
        if not _has_labels(value.index):
            return _items(value)
        if value.index.is_unique and value.index.nlevels == 1:
            return dict(zip(_items(value.index), _items(value), strict=True))
        return _rows(value.to_frame("value" if value.name is None else value.name))
    if "pandas.MultiIndex" not in names and names & {"pandas.Index", "pandas.ExtensionArray"}:
        return _items(value)
    return otherwise(value)


def from_numpy(value: Any) -> Any:
    """An array or a scalar as Python's own values."""
    dtype = value.dtype
    # `tolist` would drop the names of fields, and turn a date in nanoseconds into an integer.
    if dtype.names or dtype.kind in "mM":
        if value.ndim:
            return list(value)
        if dtype.names:
            return {name: value[name] for name in dtype.names}
        item = value.item()
        return item if item is None or isinstance(item, timedelta) else str(value)
    if dtype.kind == "f" and dtype.itemsize != 8:
        value = value.astype(str).astype(float)  # or 0.1 would become 0.10000000149011612
    return value.tolist()


def _rows(frame: Any) -> list[dict[Any, Any]]:
    """An object for each row, which starts with the row's labels."""
    index = frame.index
    levels = range(index.nlevels) if _has_labels(index) else ()
    columns = [
        ("index" if index.names[n] is None else index.names[n], index.get_level_values(n))
        for n in levels
    ]
    named: dict[Any, list[Any]] = {}
    for label, column in [*columns, *frame.items()]:
        name = label
        while name in named:  # pandas allows a name twice, and neither column may be lost
            name = f"{name}_"
        named[name] = _items(column)
    return [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]


def _has_labels(index: Any) -> bool:
    """False for the row numbers that pandas gives by default."""
    is_numbered = index.dtype.kind in "iu" and index.tolist() == list(range(len(index)))
    return index.name is not None or not is_numbered


def _items(column: Any) -> list[Any]:
    """A column as a list, with `None` for each of pandas' markers of a missing value."""
    is_narrow = column.dtype.kind == "f" and column.dtype.itemsize != 8
    items = from_numpy(column.to_numpy(na_value=float("nan"))) if is_narrow else column.tolist()
    missing = sys.modules["pandas"].isna(column).tolist()
    return [None if is_missing else item for item, is_missing in zip(items, missing, strict=True)]
