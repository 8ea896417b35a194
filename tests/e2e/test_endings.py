"""However a process ends, and however it was started, its trace has what it recorded."""

import os
import random
import signal
import struct
import time
from collections import Counter

import pytest
from support import (
    LIBRARY,
    PROGRAMS,
    by,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    require_namespaces,
    run,
    wait_for,
)

SCENARIOS = PROGRAMS / "ending_scenarios"


def assert_complete_with_one_open(out, ended):
    rows = by(report(out, "nvtx"))
    assert {name: (row["count"], row["open"]) for name, row in rows.items()} == {
        "parent": (1000, 0),
        "open": (1, 1),
    }
    assert [(row["ended"], row["dropped"]) for row in info(out)] == [(ended, 0)]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("how", "status", "ended"),
    [
        ("sigkill", -signal.SIGKILL, "unclean"),
        ("sigterm", -signal.SIGTERM, "unclean"),
        ("sigsegv", -signal.SIGSEGV, "unclean"),
        ("abort", -signal.SIGABRT, "unclean"),
        ("raw-exit", 3, "unclean"),
        ("quick_exit", 3, "exit"),
        ("_exit", 3, "exit"),
        ("_exit-in-handler", 3, "exit"),
        ("exit", 3, "exit"),
        ("exec", 3, "exec"),
    ],
)
def test_every_range_survives_and_reading_changes_nothing(out, how, status, ended):
    assert record(out, [SCENARIOS, "ending", how], status=status, cwd=out.parent).stderr == ""
    before = contents(out)
    assert_complete_with_one_open(out, ended)
    assert contents(out) == before
    assert ended != "exit" or len(before) == 1
    gpuprof("pack", out)
    assert len(contents(out)) == 1
    assert_complete_with_one_open(out, ended)


def test_a_hanging_process_can_be_read_and_then_killed_with_its_group(out):
    with recording(out, ["sh", "-c", f"{SCENARIOS} ending hang; true"]) as process:
        assert process.stdout.readline() == "ready\n"
        assert_complete_with_one_open(out, "running")
    wait_for(lambda: info(out)[0]["ended"] != "running")
    assert_complete_with_one_open(out, "unclean")


def counts_in(counter_file):
    return struct.unpack("Q56xQ56xQ", counter_file.read_bytes()[:136])


def check_against_emitters_own_count(out, counter_file):
    returned = counts_in(counter_file)
    if not any(returned):
        return 0
    closed = Counter()
    for row in report(out, "nvtx"):
        thread, batch, padding = row["name"].split(" ")
        assert padding == "x" * (12_000 if int(batch) % 4 == 1 else 0)
        closed[int(thread), int(batch)] = row["count"] - row["open"]
    for thread, count in enumerate(returned):
        found = {batch: n for (owner, batch), n in closed.items() if owner == thread and n}
        # One more may have been recorded just before the thread could count it.
        total = sum(found.values())
        assert total in (count, count + 1)
        assert found == {b: min(256, total - 256 * b) for b in range((total + 255) // 256)}
    assert info(out)[0]["dropped"] == 0
    return sum(returned)


@pytest.fixture
def counter_file(tmp_path):
    (tmp_path / "counts").write_bytes(bytes(4096))
    return tmp_path / "counts"


def test_kills_at_200_random_moments_lose_and_double_nothing(tmp_path, counter_file):
    moments = random.Random(3)
    ranges = []
    for attempt in range(200):
        out = tmp_path / str(attempt)
        counter_file.write_bytes(bytes(4096))
        with recording(out, [SCENARIOS, "emitter", counter_file, "hang", 0]) as process:
            process.stdout.readline()
            if (
                attempt % 10 == 0
            ):  # A ring holds 32,768 ranges, and some kills must come after it wraps.
                wait_for(lambda: max(counts_in(counter_file)) > 100_000)
            time.sleep(moments.random() ** 2 * 0.08)
        ranges.append(check_against_emitters_own_count(out, counter_file))
        for file in out.glob("*"):
            os.remove(file)
    assert sum(count > 0 for count in ranges) > 100


@pytest.mark.parametrize("how", ["exit", "_exit", "exec"])
def test_ending_while_other_threads_emit(tmp_path, counter_file, how):
    for attempt in range(5):
        out = tmp_path / str(attempt)
        counter_file.write_bytes(bytes(4096))
        record(out, [SCENARIOS, "emitter", counter_file, how, 50_000], status=3)
        assert check_against_emitters_own_count(out, counter_file) > 0


def test_a_trace_that_is_being_written_only_ever_grows(out, counter_file):
    with recording(out, [SCENARIOS, "emitter", counter_file, "hang", 0]) as process:
        wait_for(lambda: any(counter_file.read_bytes()))
        seen = []
        for _ in range(3):
            (row,) = info(out)
            assert (row["ended"], row["damaged_bytes"]) == ("running", 0)
            seen.append(row["events"])
        assert seen == sorted(seen) and process.poll() is None


def test_the_process_ends_when_its_last_thread_does(out):
    assert record(out, [SCENARIOS, "main-thread-leaves"]).stdout == "exit handler\n"
    assert counts(out, "nvtx") == {"parent": 1000, "child": 1000}
    assert info(out)[0]["ended"] == "exit"


def ranges_by_process(out):
    return sorted((row["name"], row["count"]) for row in report(out, "nvtx", "--by", "process"))


@pytest.mark.parametrize("how", ["fork", "forkpty", "fork-exec", "vfork", "spawn", "system"])
def test_children_get_their_own_traces(out, how):
    record(out, [SCENARIOS, "start-child", how])
    assert ranges_by_process(out) == [("child", 1000), ("parent", 1000)]
    rows = info(out)
    assert len({row["run"] for row in rows}) == 1
    assert [row["ended"] for row in rows] == ["exit", "exit"]
    assert how == "system" or {r["parent_pid"] for r in rows} & {r["pid"] for r in rows}


def test_exec_in_place_after_one_that_failed(out):
    record(out, [SCENARIOS, "exec-in-place"])
    assert counts(out, "nvtx") == {"parent": 1000, "child": 1000}
    assert sorted(row["ended"] for row in info(out)) == ["exec", "exit"]
    first, second = sorted((file.name for file in out.iterdir()), key=len)
    assert second == first.replace(".gprof", "-1.gprof")


def test_a_daemon(out):
    record(out, [SCENARIOS, "daemon"])
    assert [row["ended"] for row in info(out)] == ["exit", "exit"]
    assert ranges_by_process(out) == [("child", 1000), ("parent", 1000)]


def test_forks_from_a_large_busy_process_at_a_high_rate(out):
    record(out, [SCENARIOS, "busy-forks"], GPROF_SAMPLE_HZ=20_000)
    assert ranges_by_process(out)[1:] == [("child", 1000)] * 20


@pytest.mark.parametrize("launcher", [{}, {"PMI_RANK": 3, "PMI_SIZE": 4}])
def test_eight_processes_with_the_same_rank(out, launcher):
    record(out, [SCENARIOS, "eight-children"], **launcher)
    assert ranges_by_process(out) == [("child", 1000)] * 8


def test_a_child_is_sampled_after_its_parents_trace_failed(out):
    record(out, ["prlimit", f"--fsize={400 << 10}", SCENARIOS, "fork-after-much-output"])
    assert sorted(row["ended"] for row in info(out)) == ["exit", "limit"]
    assert by(report(out, "cpu"))["Burn"]["total_ns"] > 200e6


def test_a_reused_pid(out):
    require_namespaces()
    in_container = ["unshare", "--map-root-user", "--pid", "--fork", "env", f"LD_PRELOAD={LIBRARY}"]
    for _ in range(2):
        run([*in_container, SCENARIOS, "child"], GPROF_OUTPUT=out, GPROF_RUN="same")
    assert [row["pid"] for row in info(out)] == [1, 1]
    assert counts(out, "nvtx") == {"child": 2000}
