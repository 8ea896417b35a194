"""The pprof and stack files, read by the real pprof and flamegraph.pl."""

import gzip
import json
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from e2e.replays import REPLAY, recordings_in
from e2e.table_exports import HOSTILE_NAMES, NAMED_FUNCTIONS, export, record_mixed_job, summed
from support import record, report, run

FLAMEGRAPH = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")
needs_pprof = pytest.mark.skipif(not shutil.which("go"), reason="Go's pprof is not installed")
needs_flamegraph = pytest.mark.skipif(not FLAMEGRAPH.exists(), reason=f"{FLAMEGRAPH} is absent")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return record_mixed_job(tmp_path_factory.mktemp("job") / "traces")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    script = tmp_path_factory.mktemp("hostile") / "job.py"
    script.write_text(NAMED_FUNCTIONS)
    record(script.parent / "traces", [sys.executable, script, *HOSTILE_NAMES])
    return script.parent / "traces"


def profile(traces, kind):
    return export(traces, "pprof", "--merge") / f"all_{kind}.pprof"


def pprof(path, *options):
    result = run(["go", "tool", "pprof", *options, path], HOME=path.parent)
    assert not result.stderr
    return result.stdout


def top(path, value, *options):
    """pprof's total, and its own and cumulative values by name."""
    unit = ["-unit=ns"] if value in ("cpu", "gpu") else []
    text = pprof(path, "-top", "-nodefraction=0", f"-sample_index={value}", *unit, *options)
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*)$", text, re.MULTILINE)
    rows = [(name, int(own), int(cumulative)) for own, cumulative, name in rows]
    total = int(re.search(r" of (\d+)(?:ns)? total", text)[1])
    return total, summed(rows, lambda row: row[0], 1), summed(rows, lambda row: row[0], 2)


def by_name(rows, column):
    return summed(rows, lambda row: row["name"], column)


@needs_pprof
@pytest.mark.parametrize(("value", "unit"), [("cpu", "ns"), ("samples", "samples")])
def test_pprof_equals_the_cpu_report(job, value, unit):
    rows, path = report(job, "cpu"), profile(job, "cpu")
    own, cumulative = by_name(rows, f"self_{unit}"), by_name(rows, f"total_{unit}")
    assert "Computing" in cumulative and gzip.decompress(path.read_bytes())
    assert top(path, value) == (sum(own.values()), own, cumulative)


def assert_pprof_equals_the_launches_report(traces):
    rows, path = report(traces, "launches"), profile(traces, "gpu")
    for value, column in [("gpu", "total_ns"), ("operations", "count")]:
        assert top(path, value)[:2] == (sum(row[column] for row in rows), by_name(rows, column))


@needs_pprof
def test_pprof_has_the_gpu_time_of_each_launching_line(job):
    assert_pprof_equals_the_launches_report(job)
    _, _, lines = top(profile(job, "gpu"), "gpu", "-lines")
    found = {re.sub(r" \S*/([^/]+)$", r" (\1)", name): ns for name, ns in lines.items()}
    sites = summed(report(job, "launches"), lambda row: row["site"], "total_ns")
    assert len(sites) > 5 and sites.items() <= found.items()


@needs_pprof
@pytest.mark.parametrize("path", recordings_in("nsys")[:2])
def test_pprof_keeps_real_kernels_names_apart(replay, path):
    assert_pprof_equals_the_launches_report(replay(path).traces)


@needs_pprof
def test_pprof_filters_by_rank_and_shows_the_warnings(job):
    path = profile(job, "gpu")
    for rank in (0, 1):
        expected = by_name(report(job, "launches", "--rank", rank), "total_ns")
        assert top(path, "gpu", f"-tagfocus=rank=^{rank}$")[1] == expected
    assert re.search("^Warning: .*rank 3", pprof(path, "-comments"), re.MULTILINE)


@needs_pprof
def test_pprof_shows_hostile_names_as_the_tables_do(hostile):
    _, _, cumulative = top(profile(hostile, "cpu"), "cpu")
    expected = by_name(report(hostile, "cpu"), "total_ns")
    for name in HOSTILE_NAMES:
        shown = name.replace("\n", r"\n").replace("\x1b", r"\x1b")
        assert cumulative[f"{shown} (job.py)"] == expected[f"{name} (job.py)"]
    assert "Type: gpu" in pprof(profile(hostile, "gpu"), "-top")  # An empty profile opens too.


def as_drawn(name):
    """We keep a name to one frame on one line, and flamegraph.pl has no angle brackets."""
    return name.translate(str.maketrans(";\n\x1b<>", ":  ()"))


def flame_graph(traces, file):
    """The summed width of each name's boxes, from the picture that flamegraph.pl draws."""
    path = export(traces, "stacks", "--merge") / file
    result = run(["perl", FLAMEGRAPH, "--countname=ns", "--minwidth=0", path])
    assert not result.stderr  # It tells of each line that it cannot read.
    titles = ElementTree.fromstring(result.stdout).iter("{http://www.w3.org/2000/svg}title")
    boxes = [re.fullmatch(r"(.*) \(([\d,]+) ns, [\d.]+%\)", title.text) for title in titles]
    return summed([(box[1], int(box[2].replace(",", ""))) for box in boxes], lambda b: b[0], 1)


@needs_flamegraph
def test_flame_graphs_have_the_reports_times(job):
    cpu, rows = flame_graph(job, "all_stacks.txt"), report(job, "cpu")
    assert cpu["all"] == sum(row["self_ns"] for row in rows)
    for name in ["main", "Computing", "[kernel or unsampled]"]:
        assert cpu[name] == by_name(rows, "total_ns")[name]

    gpu, operations = flame_graph(job, "all_gpu_stacks.txt"), report(job, "launches")
    assert gpu["all"] == sum(row["total_ns"] for row in operations)
    assert summed(operations, lambda row: as_drawn(row["name"]), "total_ns").items() <= gpu.items()


@needs_flamegraph
def test_a_flame_graph_survives_hostile_names(hostile):
    boxes = [
        (re.sub(r":\d+\)$", ")", name), ns)
        for name, ns in flame_graph(hostile, "all_stacks.txt").items()
    ]
    widths, expected = summed(boxes, lambda b: b[0], 1), by_name(report(hostile, "cpu"), "total_ns")
    for name in HOSTILE_NAMES:
        assert widths[f"{as_drawn(name)} (job.py)"] == expected[f"{name} (job.py)"]


@needs_flamegraph
def test_a_name_that_ends_in_a_number_is_not_read_as_a_weight(out, tmp_path):
    drawn = {"stage 12": "stage_12", "rate\t0.5": "rate_0.5", "7": "7", "v 1.x": "v 1.x"}
    drawn |= {name: as_drawn(name) for name in HOSTILE_NAMES}
    kernel = {"ph": "X", "cat": "kernel", "pid": 0, "tid": 7, "args": {"device": 0, "stream": 7}}
    events = [kernel | {"name": name, "ts": 100 * i, "dur": i} for i, name in enumerate(drawn, 1)]
    (tmp_path / "kernels.json").write_text(json.dumps({"traceEvents": events}))
    record(out, [REPLAY, tmp_path / "kernels.json"], GPROF_CLOCK="system")
    expected = {name: 1000 * i for i, name in enumerate(drawn.values(), 1)}
    total = sum(expected.values())
    assert flame_graph(out, "all_gpu_stacks.txt") == expected | {"all": total, "[no launch]": total}
