"""Unusual programs run as they do alone, and are still recorded."""

import platform
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import (
    BUILD,
    LIBRARY,
    ROOT,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    run,
    stacks,
    timeline,
    wait_for,
    warnings,
)

SOURCES = ROOT / "tests/programs/hosts"


def build(folder, name, *flags, output="app", compiler="cc"):
    include = f"-I{BUILD}/deps/cuda/include"
    program = folder / output
    run([compiler, "-O1", "-g", "-pthread", include, SOURCES / name, "-o", program, *flags, "-ldl"])
    return program


def traces(out):
    return list(out.glob("*.gprof"))


def number(call):
    """A system call's number on this machine."""
    macros = run(["cc", "-E", "-dM", "-include", "sys/syscall.h", "-xc", "/dev/null"]).stdout
    return re.search(rf"__NR_{call} (\d+)", macros)[1]


def test_no_sample_overflows_a_small_alternate_stack(out, tmp_path):
    program = build(tmp_path, "small_signal_stack.c", "-Wl,-z,now")
    assert record(out, [program]).stdout == run([program]).stdout == "SIGURG in the mask: 0\n"


def test_the_child_of_a_program_that_takes_callocs_address_is_sampled(out, tmp_path):
    record(out, [build(tmp_path, "takes_calloc.c", "-fno-pie", "-no-pie")])
    assert len(info(out)) == 1
    assert sum(row["self_ns"] for row in report(out, "cpu")) > 0.25e9


def test_nvtx_is_recorded_from_a_constructor_and_in_an_empty_environment(out, tmp_path):
    library = build(
        tmp_path, "early_and_late.c", "-shared", "-fPIC", "-DLIBRARY", output="libearly.so"
    )
    record(out, [build(tmp_path, "early_and_late.c", "-Wl,--no-as-needed", library)])
    assert counts(out, "nvtx") == {"in a constructor": 1, "after clearenv": 1}


def test_a_capture_survives_a_kill_wherever_its_opener_stands(tmp_path):
    program = build(tmp_path, "parked_opener.c")
    for attempt in range(10):
        out = tmp_path / str(attempt)
        record(out, [program], status=-signal.SIGKILL, GPROF_CAPTURE="nvtx:step")
        assert counts(out, "nvtx")["work"] == 100


def assert_same(out, command, **variables):
    alone = run(command, status=None)
    preloaded = record(out, command, status=alone.returncode, **variables)
    assert preloaded.stdout == alone.stdout
    return preloaded


def marks(out):
    return Counter(event["name"] for event in timeline(out) if event["ph"] == "i")


def cpu_in(out, function):
    return sum(row["self_ns"] for row in report(out, "cpu") if row["name"] == function) / 1e9


@pytest.mark.parametrize(
    ("how", "calls"), [("restores", 1), ("waits", 2), ("system-v", 1), ("leaves", 0)]
)
def test_the_program_sees_its_own_sigurg_settings(out, tmp_path, how, calls):
    result = assert_same(out, [build(tmp_path, "sigurg.c"), how])
    assert result.stdout.endswith(f"the handler ran {calls} times\n")


def test_an_ignored_sigurg_is_inherited_through_exec(out):
    script = 'trap "" URG; exec env -u LD_PRELOAD grep SigIgn /proc/self/status'
    ignored = int(assert_same(out, ["bash", "-c", script]).stdout.split()[1], 16)
    assert ignored >> (signal.SIGURG - 1) & 1


def test_sampling_resumes_when_a_sigurg_handler_is_removed(out, tmp_path):
    assert_same(out, [build(tmp_path, "sigurg.c"), "briefly"])
    assert cpu_in(out, "AfterHandler") > 0.3
    assert 0.49 < sum(row["self_ns"] for row in report(out, "cpu")) / 1e9 < 0.55
    assert warnings(out) == ""


@pytest.mark.parametrize("stack", ["usual", "alternate"])
def test_recording_goes_on_after_a_handler_jumps_out_of_a_hook(out, tmp_path, stack):
    returned = int(record(out, [build(tmp_path, "jumps.c"), "out", stack]).stdout)
    found = counts(out, "nvtx") | marks(out)
    assert found["after"] == 100
    assert returned <= found["busy"] <= returned + 100
    assert warnings(out) == ""


@pytest.mark.parametrize("stack", ["usual", "alternate"])
def test_a_jump_within_a_handler_spoils_no_event(out, tmp_path, stack):
    returned = int(record(out, [build(tmp_path, "jumps.c"), "within", stack]).stdout)
    found = counts(out, "nvtx") | marks(out)
    assert (found["busy"], found["after"]) == (returned, 100)
    assert found.get("in the handler", 0) + info(out)[0]["dropped"] == 100


@pytest.mark.parametrize("deed", ["wait", "mark", "exec", "abort"])
def test_hooks_fit_on_a_crash_handlers_stack(out, tmp_path, deed):
    program = build(tmp_path, "crash_handler.c", "-Wl,-z,now")
    result = assert_same(out, [program, deed], GPROF_TRACE="+osrt")
    assert result.returncode != -signal.SIGSEGV
    if deed == "wait":
        assert counts(out, "osrt") == {"usleep": 1}
        [wait] = report(out, "osrt", "--by", "site")
        assert "Handle" in wait["site"]
    if deed == "mark":
        assert marks(out) == {"in the handler": 1}


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-fsanitize=address"),
        ("gcc", "-fsanitize=address -static-libasan"),
        ("gcc", "-fsanitize=thread"),
        ("gcc", "-fsanitize=leak"),
        ("clang-22", "-fsanitize=address"),
        ("clang-22", "-fsanitize=thread"),
        ("clang-22", "-fsanitize=memory"),
    ],
)
def test_a_sanitized_program_runs_unrecorded_and_is_told_why(out, tmp_path, compiler, flags):
    program = build(tmp_path, "sanitized.c", *flags.split(), compiler=compiler)
    result = record(out, [program])
    assert result.stdout == "the child gave 3\n"
    [line] = result.stderr.splitlines()
    assert re.match("gprof: app is not recorded: it is built with .*anitizer", line)
    assert not traces(out)


@pytest.mark.parametrize("how", ["prctl", "all-threads", "inherited"])
def test_a_filter_that_kills_for_perf_events_costs_only_those(out, tmp_path, how):
    program = build(tmp_path, "filters.c")
    filtered = [program, "prctl" if how == "inherited" else how, "kill", number("perf_event_open")]
    if how == "inherited":
        result = run([*filtered, "env", f"LD_PRELOAD={LIBRARY}", program], GPROF_OUTPUT=out)
    else:
        result = record(out, filtered)
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert marks(out)["after"] == 1
    assert cpu_in(out, "Work") > 0


@pytest.mark.parametrize(
    ("how", "action"),
    [("prctl", "kill"), ("all-threads", "trap"), ("prctl", "error"), ("strict", "kill")],
)
def test_recording_ends_whole_before_a_filter_that_forbids_it(out, tmp_path, how, action):
    result = record(out, [build(tmp_path, "filters.c"), how, action, "most"])
    assert result.stdout == "done\n"
    [line] = result.stderr.splitlines()
    assert "app installed a seccomp filter that forbids" in line
    assert marks(out) == {"before": 1}
    assert "seccomp" in warnings(out)
    assert "killed" not in warnings(out)
    assert not list(out.glob("*.spool"))


def test_an_inherited_filter_that_forbids_recording_is_named_once(out, tmp_path):
    program = build(tmp_path, "filters.c")
    shell = ["env", f"LD_PRELOAD={LIBRARY}", "sh", "-c", f"{program}; {program}"]
    result = run([program, "prctl", "kill", number("ftruncate"), *shell], GPROF_OUTPUT=out)
    assert result.stdout == "done\ndone\n"
    [line] = result.stderr.splitlines()
    assert "a seccomp filter forbids ftruncate" in line


@pytest.mark.parametrize("call", ["prctl", "wait4", "timer_create"])
def test_an_inherited_filter_on_a_call_that_we_can_spare(out, tmp_path, call):
    program = build(tmp_path, "filters.c")
    filtered = [program, "prctl", "kill", number(call), "env", f"LD_PRELOAD={LIBRARY}", program]
    assert run(filtered, GPROF_OUTPUT=out).stdout == "done\n"
    assert marks(out) == {"after": 1}


def test_no_hook_makes_a_forbidden_call_after_recording_has_stopped(out, tmp_path):
    call = number("getpgrp" if platform.machine() == "x86_64" else "getpgid")
    assert_same(out, [build(tmp_path, "filters.c"), "prctl", "kill", call])


def test_a_filter_that_the_kernel_refuses_stops_nothing(out, tmp_path):
    result = record(out, [build(tmp_path, "filters.c"), "refused", "kill", "most"])
    assert result.stderr == ""
    assert marks(out) == {"before": 1, "after": 1}


def test_a_sandbox_without_clone_tells_the_program_that_it_runs(out, tmp_path):
    program = build(tmp_path, "filters.c")
    assert record(out, [program, "prctl", "kill", number("clone"), program]).stdout == "done\n"


def test_the_list_of_our_system_calls_is_complete(out, tmp_path):
    def calls(*preload, **variables):
        log = tmp_path / "strace"
        run(["strace", "-fqo", log, *preload, "sh", "-c", script], **variables)
        return set(re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.MULTILINE))

    waits = build(tmp_path, "slow_start.c")
    marking = build(tmp_path, "sanitized.c", output="marks")
    script = f"{waits} wait; {waits} only-wait & {marking}; wait"
    preload = ["-E", f"LD_PRELOAD={LIBRARY}"]
    ours = calls(*preload, GPROF_OUTPUT=out)
    script = f"{waits} long"
    ours |= calls(*preload, GPROF_OUTPUT=out, GPROF_KEEP_LAST="10ms", GPROF_LOG="debug")
    listed = re.findall(r"\w+", (ROOT / "inject/host/system_calls.cc").read_text())
    programs = "arch_prctl dup2 execve exit_group getegid getgid getuid pselect6 rt_sigsuspend"
    programs += " set_tid_address vfork"
    assert "perf_event_open" in ours
    assert ours - set(listed) - set(programs.split()) == set()
    # Some are made only for certain descriptors or hosts.
    sources = [file for part in ("inject", "collector") for file in (ROOT / part).rglob("*.cc")]
    made = {call for file in sources for call in re.findall(r"\(SYS_(\w+)", file.read_text())}
    assert made - set(listed) == {"chdir", "exit_group"}  # As libc's daemon and _exit would.


@pytest.mark.alone
def test_a_wait_before_there_is_a_trace_is_recorded(out, tmp_path):
    record(out, [build(tmp_path, "slow_start.c"), "wait"])
    [wait] = [event for event in timeline(out) if event.get("name") == "[blocked]"]
    assert "WaitForLicence" in wait["args"]["site"]
    assert 0.2e6 < wait["dur"] < 0.6e6


def test_a_deadlock_at_start_up_leaves_a_trace_and_its_shell_does_not(out, tmp_path):
    program = build(tmp_path, "slow_start.c")
    with recording(out, ["sh", "-c", f"{program} deadlock | cat; true"]):
        wait_for(
            lambda: "Deadlock" in gpuprof("summary", out, "--report", "last", status=None).stdout
        )
    assert len(traces(out)) == 1


def test_a_process_that_only_waits_and_ends_leaves_no_file(out, tmp_path):
    record(out, [build(tmp_path, "slow_start.c"), "only-wait"])
    assert not list(out.glob("*"))


@pytest.mark.alone
def test_short_children_are_counted_under_their_programs_name(out, tmp_path):
    program = build(tmp_path, "slow_start.c")
    record(out, ["sh", "-c", f"for i in $(seq 30); do {program} short; done"])
    total = sum(row["self_ns"] for row in report(out, "cpu")) / 1e9
    assert 30 * 0.02 - 0.1 < total < 30 * 0.02 + 0.15
    assert cpu_in(out, "[short processes: app]") > 0.3
    assert len(traces(out)) <= total / 0.1


def test_cpu_time_before_an_exec_is_counted(out, tmp_path):
    program = build(tmp_path, "slow_start.c")
    record(out, ["sh", "-c", f"for i in 1 2 3 4; do {program} exec; done"])
    assert 4 * 0.06 - 0.1 < cpu_in(out, "[short processes: app]") < 4 * 0.07


def test_an_exit_through_the_syscall_function_is_a_clean_end(out, tmp_path):
    record(out, [build(tmp_path, "slow_start.c"), "raw-exit"])
    assert warnings(out) == ""


def test_a_python_that_is_opened_later_has_frames_and_can_be_closed(out, tmp_path):
    library = next(Path("/usr/lib").glob("*/libpython3.*.so.1.0"))
    spin = "while time.process_time() < 0.4: sum(range(999))"
    code = f"import time\ndef embedded():\n {spin}\nembedded()"
    assert_same(out, [build(tmp_path, "opens_python.c"), library, code])
    assert sum(weight for frames, weight in stacks(out) if "embedded" in str(frames)) > 0


def test_a_remark_does_not_make_a_run_incomplete(out, tmp_path):
    program = build(tmp_path, "sanitized.c")
    record(out, [program], GPROF_SAMPLE_HZ="often")
    record(tmp_path / "lossy", [program], CUDA_INJECTION64_PATH="/other/tool.so")
    assert "GPROF_SAMPLE_HZ" in warnings(out)
    assert "incomplete" not in gpuprof("diff", out, out).stderr
    assert "incomplete" in gpuprof("diff", out, tmp_path / "lossy", status=None).stderr


@pytest.mark.parametrize("how", ["deepbind", "dlmopen"])
def test_a_library_that_bypasses_the_hooks_is_still_accounted_for(out, tmp_path, how):
    plugin = build(tmp_path, "private_plugin.c", "-shared", "-fPIC", "-DPLUGIN", output="plugin.so")
    result = record(out, [build(tmp_path, "private_plugin.c"), plugin, how])
    assert result.stdout == "late signals: 0\n"
    # Another namespace's libc runs none of our handlers for fork.
    assert counts(out, "nvtx") == {"plugin": 1} | ({"child": 1} if how == "deepbind" else {})
    assert 0.29 < cpu_in(out, "[unsampled threads]") < 0.33
    assert "SIGURG" in warnings(out)


def test_a_loss_is_shown_by_every_command_and_the_page(out, tmp_path):
    record(out, [build(tmp_path, "filters.c"), "prctl", "kill", "most"])
    for command in (["summary", out], ["info", out], ["diff", out, out]):
        assert "seccomp filter" in gpuprof(*command, status=None).stderr
    gpuprof("convert", out, "--format", "html", "-o", tmp_path / "page")
    assert "seccomp filter" in next((tmp_path / "page").glob("*.html")).read_text()


def test_a_sampled_thread_leaves_the_main_thread_its_signals(out, tmp_path):
    assert int(record(out, [build(tmp_path, "signal_target.c")]).stdout) >= 99


def test_a_python_child_runs_no_code_before_its_gil_is_reset(out):
    assert_same(out, [sys.executable, "-W", "ignore", ROOT / "tests/hosts/forks_with_threads.py"])
