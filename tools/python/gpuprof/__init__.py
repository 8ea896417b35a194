"""Marks ranges and captures in a profiled program, and reads traces.

Reading runs the `gpuprof` command, so its results and messages are those of the command line.
"""

from ._annotations import capture, range
from ._command import Error, TraceNote, TraceWarning
from ._notebook import Page, Summary, page, summary
from ._tables import dataframe, diff, info, report, whatif

__all__ = [
    "Error",
    "Page",
    "Summary",
    "TraceNote",
    "TraceWarning",
    "capture",
    "dataframe",
    "diff",
    "info",
    "page",
    "range",
    "report",
    "summary",
    "whatif",
]
