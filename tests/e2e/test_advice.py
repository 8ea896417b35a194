"""The copying example on the stand-ins."""

import signal
import sys

import pytest
from support import ROOT, STANDIN, gpuprof, info, record, report

EXAMPLE = ROOT / "tools/example/copies.py"
ROUNDS = 3000
ARRAY = 32768


def site(way):
    """The line of the example on which one way of copying calls CUDA."""
    lines = EXAMPLE.read_text().splitlines()
    start = next(n for n, line in enumerate(lines) if f"def {way}(" in line)
    call = next(n for n in range(start, len(lines)) if "self.copy(" in lines[n])
    return f"{way} (copies.py:{call + 1})"


def without_class(name):
    """Only newer Pythons qualify a method's name."""
    return name.removeprefix("Copies.")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    out = tmp_path_factory.mktemp("copies") / "traces"
    command = [sys.executable, EXAMPLE, "--rounds", ROUNDS, "--bytes", ARRAY]
    result = record(out, command, LD_LIBRARY_PATH=STANDIN, status=-signal.SIGKILL)
    assert [line.split()[1] for line in result.stdout.splitlines()[1:]] == [str(ROUNDS)] * 4
    return out


def test_every_copy_survives_the_kill_with_its_size_and_line(copies):
    assert [(row["ended"], row["dropped"]) for row in info(copies)] == [("unclean", 0)]
    assert sorted(
        (without_class(row["site"]), row["kind"], row["host_memory"], row["size"], row["count"])
        for row in report(copies, "memcpy", "--by", "size,site")
    ) == [
        (site("pageable_arrays"), "HtoD", "pageable", ARRAY, 6 * ROUNDS),
        (site("pageable_matrix"), "HtoD", "pageable", 6 * ARRAY, ROUNDS),
        (site("pinned_arrays"), "HtoD", "pinned", ARRAY, 6 * ROUNDS),
        (site("pinned_matrix"), "HtoD", "pinned", 6 * ARRAY, ROUNDS),
    ]


@pytest.mark.parametrize(
    ("way", "rule", "remedies"),
    [
        ("pageable_arrays", "tiny-copies", ["Batch them", "Pin the memory"]),
        ("pinned_arrays", "tiny-copies", ["Batch them"]),
        ("pageable_matrix", "pageable-copies", ["Pin the memory"]),
    ],
)
def test_advice_is_to_batch_the_arrays_and_pin_the_pageable_memory(copies, way, rule, remedies):
    def there(rows):
        return [row for row in rows if without_class(row["site"] or "") == site(way)]

    findings = [row for row in there(report(copies, "advice")) if row["rule"].endswith("copies")]
    # When the machine stalls the example for long, copies are too little of its time to matter.
    share = sum(row["percent"] for row in there(report(copies, "path")) if row["kind"] == "copy")
    assert findings or share < 10
    for row in findings:
        found = [remedy for remedy in ("Batch them", "Pin the memory") if remedy in row["message"]]
        assert (row["rule"], found) == (rule, remedies)


@pytest.mark.parametrize("columns", [80, 120])
def test_the_terminal_shows_each_message_whole(copies, columns):
    text = gpuprof("summary", copies, "--report", "advice", COLUMNS=columns).stdout
    # A command stays on one line, to be copied.
    assert max(len(line) for line in text.splitlines() if "$ gpuprof" not in line) <= columns
    rows = report(copies, "advice")
    assert rows
    for row in rows:
        assert row["site"] in text
        assert row["message"] in " ".join(text.split())
