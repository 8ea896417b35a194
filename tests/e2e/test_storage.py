"""When the output folder fails, we warn once, keep what was written and let the program run."""

import os
import shutil
import signal
import time

import pytest
from support import (
    GPUPROF,
    LIBRARY,
    PROGRAMS,
    counts,
    info,
    record,
    recording,
    report,
    require_namespaces,
    run,
    wait_for,
    warnings,
)

ON_REQUEST = [PROGRAMS / "resource_scenarios", "on-request"]
KILLED = [PROGRAMS / "ending_scenarios", "ending", "sigkill"]
WITH_FAULTS = f"{LIBRARY} {PROGRAMS}/libstorage_faults.so"


def emit(process, count):
    print(count, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


def finish(process):
    """What the program said on stderr, having ended normally."""
    _, errors = process.communicate()
    assert process.returncode == 0
    return errors


def recorded(out):
    return sum(row["count"] for row in report(out, "nvtx"))


def with_mounts(mounts, script, **variables):
    """Runs a script in a mount namespace of its own, with small tmpfs mounts."""
    require_namespaces()
    setup = "".join(
        f"mount -t tmpfs -o {options} none {path}; " for path, options in mounts.items()
    )
    return run(["unshare", "--map-root-user", "--mount", "sh", "-ec", setup + script], **variables)


@pytest.mark.parametrize("folder", ["/proc/nowhere", "/dev/null/below"])
def test_unwritable_folder(folder):
    (message,) = record(
        folder, [PROGRAMS / "nvtx_scenarios", "threads", 4, 100_000]
    ).stderr.splitlines()
    assert folder in message and "GPROF_OUTPUT" in message


def test_disk_full_from_the_start(out):
    out.mkdir()
    script = f"""cat /dev/zero > {out}/filler 2>/dev/null || true
        echo 100000 | LD_PRELOAD={LIBRARY} {ON_REQUEST[0]} on-request; ls {out}"""
    result = with_mounts({out: "size=64k"}, script, GPROF_OUTPUT=out)
    assert result.stdout == "done\nfiller\n"
    (message,) = result.stderr.splitlines()
    assert "No space left" in message


def test_the_last_of_a_disk_is_left_to_the_program(out, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = f"""echo 1500000 | LD_PRELOAD={LIBRARY} {ON_REQUEST[0]} on-request
        cp -r {small} {out}; head -c 350000 /dev/zero > {small}/checkpoint"""
    (message,) = with_mounts({small: "size=3m"}, script, GPROF_OUTPUT=small).stderr.splitlines()
    assert "nearly full" in message and "nearly full" in warnings(out)
    assert 50_000 < recorded(out) < 1_500_000
    assert info(out)[0]["ended"] == "limit"


def test_packing_on_a_full_disk_fails_with_the_cause_and_loses_nothing(out):
    record(out, KILLED, status=-signal.SIGKILL)
    limit = next(out.glob("*.gprof")).stat().st_size
    result = run(["prlimit", f"--fsize={limit}", GPUPROF, "pack", out], status=1)
    assert "File too large" in result.stderr
    assert counts(out, "nvtx")["parent"] == 1000


@pytest.mark.parametrize("kib", [100, 1000, 5700])
def test_file_size_limit(out, kib):
    with recording(out, ["prlimit", f"--fsize={kib * 1024}", *ON_REQUEST]) as process:
        emit(process, 1000)
        time.sleep(0.4)
        emit(process, 1_500_000)
        errors = finish(process)
    assert errors.count("recording stopped early") == 1 and "File too large" in errors
    assert recorded(out) >= 1000
    assert "File too large" in warnings(out)


def test_folder_deleted_in_mid_run(out):
    with recording(out, ON_REQUEST) as process:
        emit(process, 1000)
        shutil.rmtree(out)
        emit(process, 200_000)
        assert finish(process).count("recording stopped early") == 1
    assert not out.exists()


def test_stalled_writes_cost_a_bounded_wait_and_counted_drops(out, tmp_path):
    stall = tmp_path / "stall"
    with recording(out, ON_REQUEST, LD_PRELOAD=WITH_FAULTS, FAULT_STALL=stall) as process:
        emit(process, 1000)
        stall.touch()
        emit(process, 200_000)
        stall.unlink()
        time.sleep(0.5)
        emit(process, 1000)
        assert finish(process).count("dropping") == 1
    dropped = info(out)[0]["dropped"]
    # A range whose end was dropped is left out, though only one of its events was lost.
    assert dropped > 0 and recorded(out) + dropped / 2 == pytest.approx(202_000, abs=1)
    assert str(dropped) in warnings(out).replace(",", "")


@pytest.mark.parametrize("ending", ["exit", "timer"])
def test_a_write_that_never_returns_delays_no_ending_and_loses_nothing(out, tmp_path, ending):
    stall = tmp_path / "stall"
    timer = {"GPROF_DURATION": "1s", "GPROF_ON_STOP": "exit"} if ending == "timer" else {}
    with recording(out, ON_REQUEST, LD_PRELOAD=WITH_FAULTS, FAULT_STALL=stall, **timer) as process:
        emit(process, 1000)
        stall.touch()
        emit(process, 1000)
        if ending == "exit":
            assert "not responding" in finish(process)
        else:
            assert process.wait() == -signal.SIGTERM
    assert recorded(out) == 2000


@pytest.fixture
def network(tmp_path):
    """Settings under which the output folder looks like NFS, so the spool goes elsewhere."""
    return {"LD_PRELOAD": WITH_FAULTS, "FAULT_NETWORK": 1, "GPROF_SPOOL": tmp_path / "local"}


def test_on_a_network_folder_the_spool_is_local_private_and_found(out, network):
    record(out, KILLED, status=-signal.SIGKILL, **network)
    (spool,) = network["GPROF_SPOOL"].iterdir()
    assert spool.stat().st_mode & 0o777 == 0o600
    assert [file.suffix for file in out.iterdir()] == [".gprof"]
    assert counts(out, "nvtx")["parent"] == 1000


@pytest.mark.alone
def test_without_its_spool_a_trace_lacks_only_the_last_moments_and_says_so(out, network):
    with recording(out, ON_REQUEST, **network) as process:
        emit(process, 1000)
        (trace,) = out.iterdir()
        size = trace.stat().st_size
        wait_for(lambda: trace.stat().st_size > size, seconds=1)
        time.sleep(0.3)
    shutil.rmtree(network["GPROF_SPOOL"])
    assert recorded(out) == 1000
    assert "250 ms" in warnings(out)


def test_a_later_process_folds_in_dead_spools(out, tmp_path, network):
    record(out, KILLED, status=-signal.SIGKILL, **network)
    for trace in out.iterdir():
        os.utime(
            trace, (0, 0)
        )  # The pretended NFS covers the spool too, whose lock is then doubted.
    record(tmp_path / "later", [PROGRAMS / "ending_scenarios", "child"], **network)
    assert not list(network["GPROF_SPOOL"].iterdir())
    assert counts(out, "nvtx")["parent"] == 1000


def test_record_folds_in_its_childs_spool(out, network):
    faults = network.pop("LD_PRELOAD").split()[1]
    script = f'LD_PRELOAD="$LD_PRELOAD {faults}" exec {" ".join(map(str, KILLED))}'
    run([GPUPROF, "record", "-o", out, "sh", "-c", script], status=-signal.SIGKILL, **network)
    assert not list(network["GPROF_SPOOL"].iterdir())
    assert counts(out, "nvtx")["parent"] == 1000


@pytest.mark.parametrize("options", ["ro", "size=64m"])
def test_without_a_roomy_dev_shm_the_spool_goes_to_tmpdir(out, tmp_path, options):
    script = f"LD_PRELOAD='{WITH_FAULTS}' {' '.join(map(str, KILLED))} || true"
    with_mounts({"/dev/shm": options}, script, GPROF_OUTPUT=out, FAULT_NETWORK=1, TMPDIR=tmp_path)
    assert len(list(tmp_path.glob("gprof-*.spool"))) == 1
    assert counts(out, "nvtx")["parent"] == 1000
