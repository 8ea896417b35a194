"""Jobs that use a fake NCCL, on the stand-ins."""

import shutil
from pathlib import Path

import pytest
from e2e.test_ranks import launcher
from support import (
    LIBRARY,
    PROGRAMS,
    STANDIN,
    by,
    gpuprof,
    record,
    recording,
    report,
    run,
    timeline,
    wait_for,
    warnings,
)

SCENARIOS = PROGRAMS / "nccl_scenarios"
SITE_PLUGIN = PROGRAMS / "libnccl_site_plugin.so"
WORLD = "0xabcdef0123456789"
KERNEL_NS = 200_000


def variables(rank: int, kernel_ns: int | str = KERNEL_NS) -> dict[str, object]:
    job = {"RANK": rank, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "job", "GPROF_RUN": "job"}
    return job | {"LD_LIBRARY_PATH": STANDIN, "STANDIN_KERNEL_NS": kernel_ns}


def calls(out: Path, *keys: str) -> list[tuple]:
    """The name and some arguments of each range of NCCL's that has a transfer."""
    events = [event for event in timeline(out) if "transfer" in event.get("args", {})]
    return [(event["name"], *(event["args"].get(key) for key in keys)) for event in events]


def test_calls_get_their_kernels_and_are_matched_across_ranks(out: Path) -> None:
    # Rank 1 starts when rank 0 has finished, so all the time of rank 0's kernels is waiting.
    for rank in (0, 1):
        record(out, [SCENARIOS, "steps", rank], **variables(rank))
    assert calls(out, "bytes", "communicator", "communicator_size", "number", "peer") == [
        *[("ncclAllReduce", 4096, WORLD, 2, number, None) for number in (1, 2, 3)],
        ("ncclAllGather", 100, "0x77", 2, 1, None),
        ("ncclSend", 10, WORLD, 2, 1, 1),
        ("ncclRecv", 10, WORLD, 2, 1, 1),
    ]
    rows = by(report(out, "mpi"))
    assert {
        name: (r["count"], r["bytes"], r["total_ns"], r["wait_ns"]) for name, r in rows.items()
    } == {
        "ncclAllReduce": (6, 6 * 4096, 6 * KERNEL_NS, 3 * KERNEL_NS),
        "ncclAllGather": (2, 200, 2 * KERNEL_NS, KERNEL_NS),
        "ncclGroupEnd": (2, 40, 2 * KERNEL_NS, KERNEL_NS),
    }
    assert by(report(out, "ranks"), "rank")[1]["caused_wait_ns"] == 5 * KERNEL_NS
    assert by(report(out, "nvtx"))["ncclCommInitRank"]["open"] == 0
    assert "NCCL" not in warnings(out)


def test_an_old_version_gives_times_and_bytes_but_no_waits(out: Path) -> None:
    for rank in (0, 1):
        record(out, [SCENARIOS, "steps", rank], **variables(rank), FAKE_NCCL_VERSION=22105)
    rows = by(report(out, "mpi"))
    assert {name: (r["count"], r["bytes"], r["wait_ns"]) for name, r in rows.items()} == {
        "ncclAllReduce": (6, 6 * 4096, 0),
        "ncclAllGather": (2, 200, 0),
        "ncclGroupEnd": (2, 40, 0),
    }
    assert all(row["unexplained_ns"] == row["total_ns"] for row in rows.values())
    assert "NCCL is older than 2.25" in warnings(out)


def record_parts(out: Path, ranks: list[int], **settings: object) -> None:
    for rank in ranks:
        record(out, [SCENARIOS, "parts", rank], **variables(rank) | {"WORLD_SIZE": 4} | settings)


@pytest.mark.parametrize("version", [22705, 22809, 23007])
def test_split_and_deferred_communicators_have_their_true_sizes(out: Path, version: int) -> None:
    record_parts(out, [0, 1, 3], FAKE_NCCL_VERSION=version)
    assert calls(out, "communicator", "communicator_size") == [
        ("ncclAllReduce", WORLD, 4),
        ("ncclAllReduce", "0x100", 1),
        ("ncclAllGather", "0x33", 3),
    ]
    assert "2 of 2 collectives are not in the traces of all" in warnings(out)
    assert "NCCL" not in warnings(out)
    assert [row["inferred_wait_ns"] for row in report(out, "mpi")] == [0, 0]


@pytest.mark.parametrize(
    "setting",
    [{"FAKE_NCCL_VERSION": 22605}, {"FAKE_NCCL_VERSION": 23102}, {"NCCL_PROFILER_PLUGIN": "none"}],
    ids=["too old for the plugin", "disturbed by a plugin", "turned off"],
)
def test_sizes_that_are_not_told_are_inferred_and_marked(out: Path, setting: dict) -> None:
    record_parts(out, [0, 1, 2, 3], **setting)
    rows = by(report(out, "mpi"))
    assert {name: (r["wait_ns"], r["inferred_wait_ns"]) for name, r in rows.items()} == {
        "ncclAllReduce": (3 * KERNEL_NS, 3 * KERNEL_NS),
        "ncclAllGather": (2 * KERNEL_NS, 2 * KERNEL_NS),
    }
    assert by(report(out, "ranks"), "rank")[0]["inferred_wait_ns"] == 2 * KERNEL_NS
    assert "(see `inferred_wait_ns`): 2" in warnings(out)
    assert "no known kernel" not in warnings(out)


def test_a_plugin_in_the_folders_that_nccl_names_is_not_displaced(
    out: Path, tmp_path: Path
) -> None:
    nccl = shutil.copy(PROGRAMS / "libfake_nccl.so", tmp_path)
    shutil.copy(SITE_PLUGIN, tmp_path / "libnccl-profiler.so")
    settings = variables(0) | {"LD_PRELOAD": f"{LIBRARY}:{nccl}"}
    assert record(out, [SCENARIOS, "steps", 0], **settings).stdout == "site plugin\n" * 2


def test_peers_go_by_the_rank_that_mpi_gives(out: Path) -> None:
    settings = [f"LD_PRELOAD={LIBRARY}:libmpich.so.12", f"LD_LIBRARY_PATH={STANDIN}"]
    job = ["env", *settings, f"GPROF_OUTPUT={out}", SCENARIOS, "steps-under-mpi"]
    # With this option, MPICH's launcher sets no variable that tells the rank.
    run([*launcher("mpich", 1), "-pmi-port", *job, 0, ":", "-n", 1, *job, 1])
    sends = [call for call in calls(out, "peer", "number") if call[0] == "ncclSend"]
    assert sends == [("ncclSend", 1, 1)]


def test_without_a_launcher_nccl_gives_the_ranks(out: Path) -> None:
    for rank in (1, 0):
        record(
            out, [SCENARIOS, "steps", rank], LD_LIBRARY_PATH=STANDIN, STANDIN_KERNEL_NS=KERNEL_NS
        )
    assert by(report(out, "ranks"), "rank")[0]["caused_wait_ns"] == 5 * KERNEL_NS
    assert ("ncclSend", 1) in calls(out, "peer")


def test_collectives_are_counted_before_the_window_opens(out: Path) -> None:
    command = [SCENARIOS, "on-request", 0]
    with recording(out, command, GPROF_DELAY="500ms", **variables(0)) as process:
        assert process.stdout.readline() == "ready\n"
        made = 2

        def call_is_recorded() -> bool:
            nonlocal made
            made += 1
            print(file=process.stdin, flush=True)
            return (
                "ncclAllReduce" in gpuprof("summary", out, "--report", "nvtx", status=None).stdout
            )

        wait_for(call_is_recorded)
        process.communicate(timeout=30)
    assert calls(out, "number")[-1] == ("ncclAllReduce", made)


def test_a_process_with_two_members_gives_no_numbers(out: Path) -> None:
    record(out, [SCENARIOS, "two-devices", 0], **variables(0))
    assert calls(out, "bytes", "number") == [("ncclAllReduce", 8, None)]
    assert "several GPUs" in warnings(out)


def test_a_short_or_unknown_payload_is_not_read(out: Path) -> None:
    record(out, [SCENARIOS, "short-payload", 0], **variables(0))
    assert by(report(out, "nvtx"))["ncclAllReduce"]["count"] == 2
    assert calls(out) == []
    assert "NVTX payloads that gpuprof can read" in warnings(out)


def test_last_tells_which_rank_has_not_called(out: Path) -> None:
    headline = (
        "rank 0 in cuStreamSynchronize after ncclAllReduce #2; "
        "rank 1 in Hang after ncclAllReduce #1"
    )
    with (
        recording(out, [SCENARIOS, "absent", 0], **variables(0, "never")),
        recording(out, [SCENARIOS, "absent", 1], **variables(1, "never")),
    ):
        arguments = ["summary", out, "--report", "last"]
        wait_for(lambda: headline in gpuprof(*arguments, status=None, COLUMNS=200).stdout)
    assert [row["unreported_ops"] for row in report(out, "last") if row["unreported_ops"]] == [2, 1]
    assert report(out, "mpi") == []


def test_a_flight_recorder_keeps_the_latest_collective(out: Path) -> None:
    settings = variables(0, "never") | {"GPROF_KEEP_LAST": "1ms"}
    with recording(out, [SCENARIOS, "absent", 0], **settings):

        def has_only_the_wait() -> bool:
            text = gpuprof("summary", out, "--report", "api", status=None).stdout
            return "cuStreamSynchronize" in text and "cuLaunchKernel" not in text

        wait_for(has_only_the_wait)
    assert report(out, "last")[0]["last_collective"] == "ncclAllReduce #2"
