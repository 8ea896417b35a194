"""Results as data. A keyword is an option of the command: `stack_depth=3` is `--stack-depth 3`."""

from __future__ import annotations

import csv
import json
from typing import TYPE_CHECKING, Any

from ._command import Traces, execute, run, words_of

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

# Beside a null or a float, pandas makes floats of integers, which would round a larger id.
LARGEST_EXACT_FLOAT = 1 << 53


def rows_of(command: str, traces: Traces, /, **options: object) -> list[Row]:
    rows: list[Row] = json.loads(run(command, traces, format="json", **options))
    return rows


def one_report(name: str) -> str:
    if not isinstance(name, str) or "," in name:
        raise ValueError(f"expected the name of one report, such as 'kernels', and not {name!r}")
    return name


def report(traces: Traces, name: str, **options: object) -> list[Row]:
    """The rows of one report of `gpuprof summary`, as in its JSON."""
    return rows_of("summary", traces, report=one_report(name), **options)


def info(traces: Traces, **options: object) -> list[Row]:
    """A row for each recorded process, as from `gpuprof info`."""
    return rows_of("info", traces, **options)


def diff(before: Traces, after: Traces, name: str = "totals", **options: object) -> list[Row]:
    """The rows of one report of `gpuprof diff`. With `fail_above`, a regression is an Error."""
    sides = [*words_of(before), *words_of(after)]
    if len(sides) != 2:
        raise ValueError("each side of a comparison is one folder or file")
    return rows_of("diff", sides, report=one_report(name), **options)


def whatif(traces: Traces, **changes: object) -> dict[str, int]:
    """The prediction of `gpuprof whatif`, for changes such as `scale={"load_batch": 0.5}`."""
    prediction: dict[str, int] = json.loads(run("whatif", traces, format="json", **changes))
    return prediction


def dataframe(traces: Traces, name: str, **options: object) -> pandas.DataFrame:
    """The rows of `report`, as a pandas DataFrame."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError("gpuprof.dataframe needs pandas: pip install pandas") from error

    traces = words_of(traces)  # An iterator, such as a glob, can be read only once.
    rows = report(traces, name, **options)
    if not rows:  # JSON names the columns only in its rows.
        header, _ = execute("summary", traces, report=name, format="csv", **options)
        return pandas.DataFrame(columns=next(csv.reader([header])))

    def column(key: str) -> Any:
        values = [row[key] for row in rows]
        if any(isinstance(value, int) and abs(value) > LARGEST_EXACT_FLOAT for value in values):
            return pandas.Series(values, dtype=object)
        if set(map(type, values)) == {int, type(None)}:
            return pandas.Series(values, dtype="Int64")
        return values

    return pandas.DataFrame({key: column(key) for key in rows[0]})
