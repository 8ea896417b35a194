"""Prints HTA's breakdowns of each folder of traces, as JSON. It runs with HTA's own packages."""

import json
import sys

from hta.trace_analysis import TraceAnalysis


def breakdowns(folder):
    analysis = TraceAnalysis(trace_dir=folder)
    ranks = sorted(analysis.t.traces)
    tables = {
        "temporal_breakdown": analysis.get_temporal_breakdown(visualize=False),
        "comm_comp_overlap": analysis.get_comm_comp_overlap(visualize=False),
        "idle_time_breakdown": analysis.get_idle_time_breakdown(ranks, visualize=False)[0],
    }
    return {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}


if __name__ == "__main__":
    print(json.dumps([breakdowns(folder) for folder in sys.argv[1:]]))
