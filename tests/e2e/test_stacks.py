"""The unwinder on stacks that are hard to walk, and beside code that deadlocks unwinders."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import LIBRARY, PROGRAMS, by, counts, record, report, run, stacks

SCENARIOS = PROGRAMS / "stack_scenarios"
PLUGINS = [PROGRAMS / "libfirst_plugin.so", PROGRAMS / "libsecond_plugin.so"]
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
MS = 1_000_000


def sampled(out, *arguments):
    record(out, [SCENARIOS, *arguments], GPROF_SAMPLE_HZ=10_000)
    return stacks(out)


def weight(folded, *functions):
    return sum(ns for frames, ns in folded if set(functions) <= set(frames))


@pytest.mark.parametrize("function", ["SpinWithoutTables", "SpinWithWrongTables"])
def test_assembly_with_junk_in_the_frame_pointer_gets_its_true_callers(out, function):
    folded = sampled(out, "assembly")
    assert weight(folded, function) > 80 * MS
    assert weight(folded, "main", "(anonymous namespace)::Assembly", function) > 0.99 * weight(
        folded, function
    )


def test_generated_code_with_a_frame_pointer(out):
    assert weight(sampled(out, "generated-code"), "main", "CallGeneratedCode") > 180 * MS


@pytest.mark.parametrize("scenario", ["fibres", "tiny-stack"])
def test_small_stacks(out, scenario):
    folded = sampled(out, scenario)
    assert weight(folded, "Innermost") == pytest.approx(200 * MS, rel=0.2)
    assert weight(folded, "Innermost", "[unwind failed]") == 0


def test_deep_recursion_keeps_the_innermost_frames_and_says_it_is_cut(out):
    frames, _ = max(sampled(out, "recursion"), key=lambda line: line[1])
    assert frames[0].startswith("[") and "Innermost" in frames
    assert frames.count("Recurse") == 510


@pytest.mark.alone
def test_a_library_loaded_at_anothers_address_keeps_its_own_names(out):
    if record(out, [SCENARIOS, "replaced-library", *PLUGINS]).stdout != "same address: 1\n":
        pytest.skip("the loader chose another address for the second library")
    folded = stacks(out)
    assert weight(folded, "main", "InFirstPlugin") == pytest.approx(100 * MS, rel=0.15)
    assert weight(folded, "main", "InSecondPlugin") == pytest.approx(300 * MS, rel=0.15)


PRELOADS = [
    ["gprof"],
    ["gprof", "libjemalloc.so.2"],
    ["libjemalloc.so.2", "gprof"],
    ["gprof", "libtcmalloc_minimal.so.4"],
    ["libtcmalloc_minimal.so.4", "gprof"],
]


@pytest.mark.parametrize("attempt", range(int(os.environ.get("STRESS_RUNS", len(PRELOADS)))))
def test_ten_kilohertz_beside_dlopen_throw_backtrace_malloc_and_short_threads(out, attempt):
    names = PRELOADS[attempt % len(PRELOADS)]
    paths = [LIBRARY if name == "gprof" else SYSTEM_LIBRARIES / name for name in names]
    if not all(path.exists() for path in paths):
        pytest.skip(f"not all of {names} are installed")
    preload = {"LD_PRELOAD": " ".join(map(str, paths)), "GPROF_SAMPLE_HZ": 10_000}
    assert record(out, [SCENARIOS, "stress", *PLUGINS], **preload).stderr == ""
    assert counts(out, "nvtx")["counted"] == 2000
    assert sum(row["self_samples"] for row in report(out, "cpu")) > 100
    record(f"{out}-forks", [PROGRAMS / "ending_scenarios", "eight-children"], **preload)
    assert counts(f"{out}-forks", "nvtx") == {"child": 8000}


def test_sampling_needs_no_root():
    if os.geteuid() != 0:
        pytest.skip("not root, so every other test shows this")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        library = shutil.copy(LIBRARY, folder)
        program = shutil.copy(PROGRAMS / "cpu_scenarios", folder)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        run([*as_nobody, "env", f"LD_PRELOAD={library}", program, "burn", 500], GPROF_OUTPUT=folder)
        assert by(report(folder, "cpu"))["main"]["total_ns"] == pytest.approx(500 * MS, rel=0.1)
