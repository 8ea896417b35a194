"""NVTX from C, C++ and Python, with nothing but the preload set."""

import sys

from support import (
    LIBRARY,
    PROGRAMS,
    by,
    counts,
    info,
    record,
    report,
    run,
    timeline,
    warnings,
)

SCENARIOS = PROGRAMS / "nvtx_scenarios"


def ranges(folder):
    return {(row["domain"], row["name"]): row["count"] for row in report(folder, "nvtx")}


def test_c_ranges_and_return_values(out):
    result = record(out, [PROGRAMS / "nvtx_from_c"])
    assert result.stdout.splitlines() == [
        "levels: 0 1 0 1 0 1 1",
        "level in a new thread: 0",
        "pop with nothing open is negative: 1",
    ]
    assert result.stderr == ""
    default = ["outer", "load", "wïde", "across threads", "in helper", "never closed"]
    assert ranges(out) == {("", name): 1 for name in default} | {
        ("physics", "step 🚀"): 1,
        ("physics", "started in a domain"): 1,
    }
    rows = by(report(out, "nvtx"))
    assert [name for name, row in rows.items() if row["open"]] == ["never closed"]
    assert 20_000_000 <= rows["load"]["total_ns"] <= rows["outer"]["total_ns"]


def test_c_colours_categories_payloads_and_thread_names(out):
    record(out, [PROGRAMS / "nvtx_from_c"])
    events = timeline(out)
    arguments = {event["name"]: event.get("args", {}) for event in events if "name" in event}
    assert "112233" in arguments["step 🚀"]["color"]
    assert arguments["step 🚀"]["category_name"] == "solver"
    assert arguments["load"]["category_name"] == "input"
    payloads = [arguments[name].get("payload") for name in ("unsigned", "signed", "float")]
    assert payloads == [1 << 40, -7, 1.5]
    assert "payload" not in arguments["extended"]
    assert {"plain mark", "wide mark"} <= arguments.keys()
    threads = " ".join(e["args"]["name"] for e in events if e.get("name") == "thread_name")
    assert "conductor" in threads and "hélper" in threads


def test_cpp_wrappers(out):
    record(out, [SCENARIOS, "cpp"])
    assert ranges(out) == {("", "scope"): 1, ("library", "Solve"): 3, ("library", "unique"): 1}


def test_python_package_with_only_the_preload_set(tmp_path):
    script = """
import nvtx

@nvtx.annotate("decorated", color="red", domain="Processing", category="math")
def work():
    pass

with nvtx.annotate("outer"):
    for _ in range(5):
        work()
    nvtx.mark("halfway")
    nvtx.end_range(nvtx.start_range("started", domain="Memory"))
    nvtx.push_range("pushed", payload=3)
    nvtx.pop_range()
"""
    run([sys.executable, "-c", script], cwd=tmp_path, LD_PRELOAD=LIBRARY)
    assert ranges(tmp_path / "gprof-out") == {
        ("", "outer"): 1,
        ("", "pushed"): 1,
        ("Processing", "decorated"): 5,
        ("Memory", "started"): 1,
    }


def test_awkward_names(out):
    record(out, [SCENARIOS, "awkward-names"])
    found = counts(out, "nvtx")
    plain = ['quote" back\\slash', "new\nline", "semi;colon, comma", "=1+1", "</script>"]
    cut = ["x" * 16384, "€" * (16384 // 3)]
    once = [*plain, *cut, "\x1b[31mred", "bad \ufffd\ufffd", "reused 0", "reused 1", "reused 2"]
    assert found == dict.fromkeys(once, 1) | {"": 3}
    assert "names truncated while recording: 2" in warnings(out)


def test_pytorch_suffixes_are_grouped_and_can_be_restored(out):
    record(out, [SCENARIOS, "pytorch-names"])
    assert counts(out, "nvtx")["aten::mm"] >= 3
    assert set(counts(out, "nvtx", "--raw-names")) == {
        "aten::mm, seq = 7, op_id = 12",
        "aten::mm, seq = 8, op_id = 13",
        "aten::mm, op_id = 14",
        "aten::mm, seq = 007",
        "seq = 5",
    }


def test_busy_threads_lose_nothing(out):
    record(out, [SCENARIOS, "threads", 8, 300_000])
    rows = report(out, "nvtx", "--by", "thread")
    assert [row["count"] for row in rows] == [300_000] * 8
    assert info(out)[0]["dropped"] == 0


def test_short_threads_keep_their_own_ids(out):
    record(out, [SCENARIOS, "short-threads", 3000])
    assert [row["count"] for row in report(out, "nvtx", "--by", "thread")] == [1] * 3000


def test_default_clock_agrees_with_clock_gettime(out):
    bounds = record(out, [SCENARIOS, "timed"]).stdout.splitlines()
    rows = by(report(out, "nvtx"))
    assert len(bounds) == 6
    for index, line in enumerate(bounds):
        least, most = map(int, line.split())
        assert least - 2000 <= rows[str(index)]["total_ns"] <= most + 2000


def test_source_can_be_turned_off(out):
    record(out, [SCENARIOS, "ranges", 10], GPROF_TRACE="-nvtx")
    assert not out.exists()
