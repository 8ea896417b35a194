"""Spools are small, do not pile up, and cannot bring the program down."""

import errno
import shutil
import signal

import pytest
from support import LIBRARY, PROGRAMS, counts, info, record, require_namespaces, run, warnings

ENDING = [PROGRAMS / "ending_scenarios", "ending"]
SHORT_RUN = [PROGRAMS / "ending_scenarios", "child"]
SCENARIOS = PROGRAMS / "storage_scenarios"
ON_NFS = {"LD_PRELOAD": f"{LIBRARY} {PROGRAMS}/libstorage_faults.so", "FAULT_NETWORK": 1}


def suffixes(folder):
    return {file.suffix for file in folder.iterdir()}


def test_children_that_call_exec_leave_no_spool(out):
    script = "for i in 1 2 3; do x=$(sleep 0.01; exec true); done"
    record(out, ["bash", "-c", script], GPROF_TRACE="+osrt", GPROF_OSRT_THRESHOLD="0")
    assert [row["ended"] for row in info(out)].count("exec") >= 3
    assert suffixes(out) == {".gprof"}


def test_an_exec_that_drops_the_preload_leaves_no_spool(out):
    record(out, [*ENDING, "exec"], status=3)
    assert suffixes(out) == {".gprof"}
    assert counts(out, "nvtx") == {"parent": 1000, "open": 1}
    assert warnings(out) == ""


@pytest.mark.parametrize(
    ("content", "error"), [("no program", errno.ENOEXEC), ("#!/no/shell\n", errno.ENOENT)]
)
def test_the_spool_outlasts_an_exec_that_was_bound_to_fail(out, tmp_path, content, error):
    (tmp_path / "file").write_text(content)
    (tmp_path / "file").chmod(0o755)
    command = [SCENARIOS, "failed-exec", tmp_path / "file", 0, "kill"]
    assert record(out, command, status=-signal.SIGKILL).stdout == f"{error}\n"
    assert counts(out, "nvtx") == {"before": 1000, "after": 1000}


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_recording_goes_on_after_an_exec_that_failed_by_surprise(out, ending):
    command = [SCENARIOS, "failed-exec", "/bin/true", 1 << 20, ending]
    assert record(out, command, status=None).stdout == f"{errno.E2BIG}\n"
    assert "an exec failed" in warnings(out)
    if ending == "exit":
        assert counts(out, "nvtx") == {"before": 1000, "after": 1000}
    assert info(out)[0]["ended"] == {"exit": "exit", "kill": "unclean"}[ending]


def test_a_killed_process_leaves_little(out):
    record(out, [*ENDING, "sigkill"], status=-signal.SIGKILL)
    (spool,) = out.glob("*.spool")
    assert 512 * spool.stat().st_blocks < 256 << 10
    assert counts(out, "nvtx")["parent"] == 1000


def test_a_clean_end_folds_in_the_spools_of_killed_workers(out):
    record(out, [SCENARIOS, "kills-its-workers"])
    assert suffixes(out) == {".gprof"}
    assert counts(out, "nvtx") == {"parent": 1, "worker": 300}


def test_a_spool_whose_trace_was_deleted_is_cleared_away(out):
    for _ in range(2):
        record(out, [*ENDING, "sigkill"], status=-signal.SIGKILL)
    kept, deleted = out.glob("*.gprof")
    deleted.unlink()
    (out / "notes.gprof.spool").write_text("not a spool")
    record(out, SHORT_RUN)
    assert {file.name for file in out.glob("*.spool")} == {
        f"{kept.name}.spool",
        "notes.gprof.spool",
    }


def test_a_local_spool_whose_folder_was_deleted_is_cleared_away(out, tmp_path):
    local = tmp_path / "local"
    record(out, [*ENDING, "sigkill"], status=-signal.SIGKILL, GPROF_SPOOL=local, **ON_NFS)
    assert suffixes(local) == {".spool"}
    shutil.rmtree(out)
    record(tmp_path / "later", SHORT_RUN, GPROF_SPOOL=local)
    assert suffixes(local) == set()


def test_a_spool_outlasts_a_container_that_cannot_see_its_trace(out, tmp_path):
    require_namespaces()
    local = tmp_path / "local"
    record(out, [*ENDING, "sigkill"], status=-signal.SIGKILL, GPROF_SPOOL=local, **ON_NFS)
    script = f"mount -t tmpfs none {out}; LD_PRELOAD={LIBRARY} {SHORT_RUN[0]} {SHORT_RUN[1]}"
    container = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    run(container, GPROF_OUTPUT=tmp_path / "other", GPROF_SPOOL=local)
    assert suffixes(tmp_path / "other") == {".gprof"}
    assert suffixes(local) == {".spool"}


def test_a_file_system_that_fills_under_the_spool_gives_no_sigbus(out, tmp_path):
    require_namespaces()
    local = tmp_path / "local"
    local.mkdir()
    # After the pause the writer has looked at the free space for the last time.
    script = f"""mount -t tmpfs -o size=1g none {local}; mkfifo requests answers
        LD_PRELOAD='{ON_NFS["LD_PRELOAD"]}' {PROGRAMS}/resource_scenarios on-request \\
            <requests >answers &
        exec 3>requests 4<answers; echo 100 >&3; read done <&4; sleep 0.4
        mount -o remount,size=$(df -B1 --output=used {local} | tail -1 | tr -d ' ') {local}
        echo 50000 >&3; read done <&4; exec 3>&-; wait $!"""
    run(
        ["unshare", "--map-root-user", "--mount", "sh", "-ec", script],
        cwd=tmp_path,
        GPROF_OUTPUT=out,
        GPROF_SPOOL=local,
        FAULT_NETWORK=1,
    )
    assert sum(counts(out, "nvtx").values()) == 50_100
    assert "no room to spare" in warnings(out)
