"""The stand-ins themselves, seen through a small CUPTI client. The profiler takes no part."""

import json
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
from support import BUILD, STANDIN, run

CHECKS = BUILD / "standin-checks"
VIOLATION = 86
OPERATIONS = ("kernel", "memcpy", "memset")
HOUR = 3600 * 10**9


def start(program, *words, version="", **options):
    defaults = {
        "LD_LIBRARY_PATH": f"{STANDIN}{version}",
        "CUDA_INJECTION64_PATH": CHECKS / f"libstandin_client{version}.so",
    }
    return run([CHECKS / program, *words], **(defaults | options))


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def script(words, **options):
    return parse(start("script", *words.split(), **options).stdout)


def only(events, *kinds):
    return [event for event in events if event["event"] in kinds]


def story(events):
    """The order in which the script's steps ended and its kernels were delivered."""
    return " ".join(
        f"[{e['name']}]" if e["event"] == "kernel" else e["name"]
        for e in only(events, "did", "kernel")
    )


@pytest.mark.parametrize(
    ("program", "version", "number"),
    [("api_tour", "", 130000), ("api_tour", "12", 22), ("api_tour_per_thread", "", 130000)],
)
def test_records_walked_by_the_real_library_match_the_log(tmp_path, program, version, number):
    log = tmp_path / "log"
    heard = parse(start(program, version=version, STANDIN_LOG=log).stdout)
    truth = only(parse(log.read_text()), *OPERATIONS)

    def facts(event):
        identity = [event.get("name", ""), event.get("bytes", 0), event["graph_node"]]
        where = [event["event"], event["stream"], event["correlation"]]
        return (*where, *identity, event["end"] - event["start"])

    assert number <= heard[0]["version"] <= number * 1.01
    assert abs(heard[0]["timestamp"] - time.time_ns()) < 60 * 10**9
    assert Counter(map(facts, only(heard, *OPERATIONS))) == Counter(map(facts, truth))
    assert Counter(event["event"] for event in truth) == {"kernel": 9, "memcpy": 11, "memset": 5}
    assert {event["stopped_by"] for event in only(heard, "buffer")} == {12}
    assert {event["kind"] for event in only(heard, "resource")} == {8, 9, 37}
    copies = {(e["direction"], e["source"], e["destination"]) for e in only(truth, "memcpy")}
    assert copies >= {
        ("HtoD", "pageable", "device"),
        ("HtoD", "pageable", "device_static"),
        ("DtoH", "device", "pinned"),
        ("PtoP", "device", "device"),
    }
    in_graph = [event for event in truth if event["graph"]]
    assert len({event["correlation"] for event in in_graph}) == 3
    assert len({event["graph_node"] for event in in_graph}) == 2


@pytest.mark.parametrize("program", ["api_tour", "api_tour_per_thread"])
def test_callbacks_nest_and_carry_the_ids_that_cupti_names(program):
    open_calls, seen = [], set()
    for event in only(parse(start(program).stdout), "enter", "exit"):
        assert event["official_name"].startswith(event["name"])
        assert event["kept"] == event["id"]
        if event["event"] == "exit":
            assert open_calls.pop() == event | {"event": "enter"}
            continue
        if open_calls:
            assert event["correlation"] == open_calls[0]["correlation"]
            seen.add((open_calls[0]["name"], event["name"], event["symbol"]))
        open_calls.append(event)
    suffix = "_ptsz" if program.endswith("per_thread") else ""
    assert (f"cudaLaunchKernel{suffix}", f"cuLaunchKernel{suffix}", "_Z4tickv") in seen


@pytest.mark.parametrize(
    ("setting", "ids"), [("211", [211, 307]), ("505", [505, 307]), ("both", [505, 211, 307])]
)
def test_a_chevron_launch_fires_the_chosen_callbacks(setting, ids):
    entries = only(script("launch", STANDIN_LAUNCH_CALLBACKS=setting), "enter")
    assert [event["id"] for event in entries if event["symbol"] == "quick"] == ids


def test_programs_run_without_cupti(tmp_path):
    for library in ("libcuda.so.1", "libcudart.so.13"):
        shutil.copy(STANDIN / library, tmp_path)
    result = run([CHECKS / "api_tour"], LD_LIBRARY_PATH=tmp_path, LD_DEBUG="files")
    assert f"{tmp_path}/libcuda.so.1" in result.stderr
    assert "libcupti" not in result.stderr


def test_the_runtime_has_the_symbols_of_the_real_one():
    def exported(library):
        lines = run(["nm", "-D", "--defined-only", library]).stdout.splitlines()
        return {line.split()[-1] for line in lines}

    real = next((BUILD / "deps/cuda").glob("lib*/libcudart.so.13"))
    assert exported(STANDIN / "libcudart.so.13") == exported(real)


def test_a_stream_runs_in_order_and_a_sync_really_waits(tmp_path):
    log = tmp_path / "log"
    script("slow launch sync", STANDIN_LOG=log, STANDIN_KERNEL_NS="slow=200000000")
    events = parse(log.read_text())
    slow, quick = only(events, "kernel")
    sync = only(events, "call")[-1]
    assert (slow["end"] - slow["start"], quick["end"] - quick["start"]) == (200_000_000, 5001)
    assert quick["start"] == slow["end"]
    assert sync["start"] < slow["end"] < quick["end"] <= sync["end"]


def test_only_full_and_complete_buffers_come_back_unasked():
    # Two devices and a context fill the first buffer.
    steps = script("launch launch sync sleep launch sleep", CLIENT_MAX_RECORDS=3)
    assert story(steps).startswith("launch launch sync sleep")
    assert story(steps).endswith("[quick] sleep")
    stuck = script("launch launch slow sleep", CLIENT_MAX_RECORDS=3, STANDIN_KERNEL_NS="slow=never")
    assert story(stuck) == "launch launch slow sleep [quick] [quick] [slow]"


def test_a_plain_flush_keeps_unfinished_buffers_and_a_forced_one_does_not():
    events = script("launch sync flush launch slow sleep flush", STANDIN_KERNEL_NS="slow=never")
    assert story(events) == "launch sync [quick] flush launch slow sleep flush [quick] [slow]"
    assert [kernel["end"] > 0 for kernel in only(events, "kernel")] == [True, True, False]


@pytest.mark.parametrize(("at_delivery", "hours"), [(0, [0, 1]), (1, [1, 1])])
def test_times_follow_a_step_of_the_realtime_clock(at_delivery, hours):
    events = script("launch sync step launch sync", STANDIN_CONVERT_AT_DELIVERY=at_delivery)
    began = events[0]["timestamp"]
    assert [(kernel["start"] - began) // HOUR for kernel in only(events, "kernel")] == hours


@pytest.mark.parametrize(
    ("mistake", "rule", "variables"),
    [
        ("before-driver", None, {"LD_PRELOAD": CHECKS / "libstandin_client.so"}),
        ("after-refusal", None, {"STANDIN_SUBSCRIBE_ERROR": 39}),
        ("after-fork", None, {}),
        ("after-teardown", None, {}),
        ("after-finalize", None, {}),
        ("flush-in-resource-callback", "flush-in-callback", {}),
        ("flush-in-buffer-callback", "flush-in-callback", {}),
        ("cuda-in-callback", None, {}),
        ("cuda-in-injection", None, {}),
        ("exception", None, {}),
        ("null-buffer", None, {}),
        ("misaligned-buffer", None, {}),
        ("reused-buffer", None, {"CLIENT_MAX_RECORDS": 1}),
        ("late-clock", None, {}),
        ("late-thread-id", None, {}),
        ("concurrent-enable", None, {}),
        ("finalize-outside-exit", None, {}),
        ("finalize-in-capture", None, {}),
        ("lock-inversion", None, {"STANDIN_DEADLOCK_MS": 200}),
    ],
)
def test_a_broken_rule_ends_the_process_and_is_named(mistake, rule, variables):
    result = start("api_tour", status=VIOLATION, CLIENT_MISTAKE=mistake, **variables)
    assert f"standin: VIOLATION {rule or mistake}:" in result.stderr


@pytest.mark.parametrize(
    ("mistake", "ending"),
    [
        ("symbol-of-non-launch", signal.SIGSEGV),
        ("name-after-finalize", signal.SIGSEGV),
        ("free-name", signal.SIGABRT),
    ],
)
def test_poisoned_memory_crashes_its_user(tmp_path, mistake, ending):
    start("script", "launch", "sync", "flush", status=-ending, cwd=tmp_path, CLIENT_MISTAKE=mistake)


FOUR = "launch launch launch launch sync"


def test_lost_times_and_drops():
    kernels = only(script(FOUR, STANDIN_ZERO_TIMES_EVERY=2), "kernel")
    assert [(k["start"], k["end"]) == (0, 0) for k in kernels] == [False, True, False, True]
    events = script(FOUR, STANDIN_DROP_EVERY=4)
    assert len(only(events, "kernel")) == 3
    assert sum(buffer["dropped"] for buffer in only(events, "buffer")) == 1
    kernels = only(script("launch sync flush launch reset", STANDIN_RESET_LOSES_TIMES=1), "kernel")
    assert [kernel["start"] > 0 for kernel in kernels] == [True, False]


def test_reordering_and_wrapping_ids():
    starts = [kernel["start"] for kernel in only(script(FOUR, STANDIN_REORDER=1), "kernel")]
    assert len(starts) == 4 and starts == sorted(starts, reverse=True)
    kernels = only(script(FOUR, STANDIN_FIRST_CORRELATION=2**32 - 4), "kernel")
    assert kernels[0]["correlation"] > 2**31 > kernels[-1]["correlation"]


def test_an_unknown_kind_stops_the_real_walker():
    events = script(FOUR, STANDIN_UNKNOWN_KIND_EVERY=3)
    assert len(only(events, "kernel")) == 2
    assert [buffer["stopped_by"] for buffer in only(events, "buffer")] == [21]


def test_other_clients():
    events = script(FOUR, STANDIN_FOREIGN_BUFFER_AFTER=2)
    assert Counter(k["name"] for k in only(events, "kernel")) == {"quick": 4, "foreign_kernel": 1}
    events = script("launch sync flush launch launch sync", STANDIN_STEAL_BUFFERS_AFTER=2)
    assert story(events) == "launch sync [quick] flush launch launch sync"


def test_a_fatal_error_is_announced_and_ends_tracing():
    events = script(FOUR, STANDIN_FATAL_AFTER=2)
    after = events[events.index({"event": "notice", "domain": 6, "id": 1}) + 1 :]
    assert [event["name"] for event in after] == ["launch", "launch", "launch", "sync"]


@pytest.mark.parametrize("error", [15, 39])
def test_subscribing_can_fail(error):
    events = script("launch", STANDIN_SUBSCRIBE_ERROR=error)
    assert [event["event"] for event in events] == ["start", "did"]
    assert events[0]["result"] == error


@pytest.mark.parametrize(
    ("error", "name"), [(100, "cudaErrorNoDevice"), (35, "cudaErrorInsufficientDriver")]
)
def test_starting_the_driver_can_fail(error, name):
    result = start("api_tour", status=2, STANDIN_INIT_ERROR=error)
    assert (result.stdout, result.stderr) == ("", f"{name}\n")


def test_a_flush_can_hang():
    with pytest.raises(subprocess.TimeoutExpired) as hang:
        script("flush flush", STANDIN_HANG_FROM_FLUSH=2, timeout=1.5)
    assert story(parse(hang.value.stdout.decode())) == "flush"


@pytest.mark.parametrize(("ending", "status"), [("EXIT", 0), ("KILL", -signal.SIGKILL)])
def test_abrupt_endings_leave_the_log(tmp_path, ending, status):
    log = tmp_path / "log"
    events = script(FOUR, status=status, STANDIN_LOG=log, **{f"STANDIN_{ending}_AFTER": 3})
    assert story(events) == "launch launch"
    assert len(only(parse(log.read_text()), "kernel")) == 3


def test_descriptors_can_be_closed(tmp_path):
    command = ["sh", "-c", f"exec {CHECKS}/script launch write launch write 5>written"]
    run(command, cwd=tmp_path, LD_LIBRARY_PATH=STANDIN, STANDIN_CLOSE_FDS_AFTER=2)
    assert (tmp_path / "written").read_text() == "written\n"


def test_a_misspelt_setting_is_refused():
    assert "STANDIN_DROPS=1" in start("script", "launch", status=87, STANDIN_DROPS=1).stderr
