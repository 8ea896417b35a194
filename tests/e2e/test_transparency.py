"""A program prints and returns the same with the profiler as without it."""

import csv
import os
import re
import signal
import subprocess

import pytest
from support import (
    LIBRARY,
    PROGRAMS,
    ROOT,
    STANDIN,
    counts,
    environment,
    gpuprof,
    info,
    record,
    recording,
    report,
    require_namespaces,
    run,
    timeline,
    warnings,
)

SIGNALS = PROGRAMS / "signal_scenarios"
RESOURCES = PROGRAMS / "resource_scenarios"
MS = 1_000_000


def assert_unchanged(out, command, **variables):
    plain = run(command, **variables)
    profiled = record(out, command, GPROF_SAMPLE_HZ=10_000, **variables)
    assert (profiled.stdout, profiled.stderr) == (plain.stdout, plain.stderr)
    return plain.stdout


def cpu_in(out, function):
    return sum(row["total_ns"] for row in report(out, "cpu") if row["name"] == function)


@pytest.mark.parametrize(
    ("scenario", "calls"),
    [
        ("own-timers", 1),
        ("resets-handlers", 3),
        ("blocks-all", 3),
        ("own-alternate-stack", 2),
        ("own-alternate-stack tiny", 2),
    ],
)
def test_sampling_goes_on_beside_the_programs_signals(out, scenario, calls):
    assert assert_unchanged(out, [SIGNALS, *scenario.split()])
    assert cpu_in(out, "Work") == pytest.approx(calls * 100 * MS, rel=0.25)


@pytest.mark.parametrize("scenario", ["sigwait", "signalfd", "handles-our-signal"])
def test_a_program_that_uses_our_signal_gets_it_back_and_reports_say_so(out, scenario):
    assert assert_unchanged(out, [SIGNALS, scenario])
    assert "SIGURG" in warnings(out)


@pytest.mark.parametrize("arguments", [["counts-interruptions"], ["keeps-errno"], ["execs", 10]])
def test_no_interruption_errno_or_signal_of_our_making(out, arguments):
    assert assert_unchanged(out, [SIGNALS, *arguments])
    assert info(out)


def test_events_from_a_signal_handler_are_recorded_or_counted(out):
    signals = int(record(out, [SIGNALS, "emits-in-handler"], GPROF_TRACE="nvtx").stderr)
    assert counts(out, "nvtx") == {"work": 1_000_000}
    marks = sum(event.get("name") == "in handler" for event in timeline(out))
    assert signals > 0 and marks + info(out)[0]["dropped"] == signals


@pytest.mark.parametrize("denied", [None, "close_range", "close_range,unshare"])
@pytest.mark.parametrize("how", ["closefrom", "dup2"])
def test_the_program_can_take_every_descriptor(out, how, denied):
    sandbox = [PROGRAMS / "restrict", denied] if denied else []
    assert record(out, [*sandbox, RESOURCES, "take-over", how]).stderr == ""
    assert counts(out, "nvtx") == {"work": 2000}
    assert [row["ended"] for row in info(out)] == ["exit"]


def test_the_program_sees_none_of_our_descriptors(out):
    assert assert_unchanged(out, [RESOURCES, "list-descriptors"])


def test_few_descriptors_and_many_threads(out):
    assert assert_unchanged(out, [RESOURCES, "few-descriptors"]) == "5\n"
    assert counts(out, "nvtx") == {"work": 40_000}


@pytest.mark.parametrize("how", ["shared", "unshared"])
@pytest.mark.parametrize("sandbox", [[], [PROGRAMS / "restrict", "close_range"]])
def test_we_hold_no_pipe_open(out, sandbox, how):
    with recording(out, [*sandbox, RESOURCES, "closes-its-output", how]) as process:
        assert process.stdout.read() == ""
        assert process.poll() is None


def test_a_warning_never_lands_in_a_file_that_took_stderrs_place(out):
    assert record("/proc/nowhere", [RESOURCES, "close-stderr"]).stdout == "0\n"


def test_a_warning_into_a_closed_pipe_kills_nothing(out):
    read_end, write_end = os.pipe()
    os.close(read_end)
    variables = environment(LD_PRELOAD=LIBRARY, GPROF_DELAY="bad")
    assert subprocess.call(["true"], env=variables, stderr=write_end) == 0
    assert (
        subprocess.call(["sh", "-c", "echo >&2"], env=variables, stderr=write_end)
        == -signal.SIGPIPE
    )
    os.close(write_end)


def test_namespaces_can_be_entered(out):
    require_namespaces()
    out.mkdir(mode=0o777)
    assert "unshare: 0" in assert_unchanged(out, [RESOURCES, "enter-namespaces"])
    assert counts(out, "nvtx") == {"work": 2000}
    utility = ["unshare", "--map-root-user", "--pid", "--fork", "sh", "-c", "echo $$"]
    for _ in range(20):  # It races with the start of our thread.
        assert assert_unchanged(out, utility) == "1\n"


def test_privileges_can_be_dropped(out):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    assert record(out, [*drop, "id", "-u"]).stdout == "65534\n"


def test_a_full_stderr_does_not_hold_up_the_timer(out):
    script = f"head -c 65536 /dev/zero >&2; exec {PROGRAMS}/timed_scenarios blocked poll"
    timer = {"GPROF_DURATION": "200ms", "GPROF_ON_STOP": "exit"}
    with recording("/proc/nowhere", ["sh", "-c", script], **timer) as process:
        assert process.wait(timeout=30) == -signal.SIGTERM


def test_an_allocator_that_stays_locked_in_a_forked_child(out):
    assert assert_unchanged(out, [PROGRAMS / "own_allocator"]) == "child ran\n"
    assert counts(out, "nvtx") == {"parent": 1, "child": 1}
    assert "forked children" in warnings(out)


def test_a_c_program_whose_cpp_library_exits_a_thread(out):
    output = assert_unchanged(out, [PROGRAMS / "c_host", PROGRAMS / "libfirst_plugin.so"])
    assert output == "destructor ran\ncancelled: 1, loader error: 0\n"
    assert cpu_in(out, "InFirstPlugin") > 100 * MS


def test_a_host_with_its_own_protobuf_zstd_and_libunwind(out):
    assert assert_unchanged(out, [PROGRAMS / "library_host"])
    assert cpu_in(out, "main") > 150 * MS


def with_early_library(out, **variables):
    # The loader initialises preloads from last to first, as it does a program's own libraries.
    preload = f"{LIBRARY} {PROGRAMS}/libearly_library.so"
    return record(out, ["true"], LD_PRELOAD=preload, LD_LIBRARY_PATH=STANDIN, **variables)


@pytest.mark.parametrize("names", [[], ["NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"]], ids=len)
def test_nvtx_and_cuda_in_another_librarys_constructor_and_destructor(out, names):
    injection = dict.fromkeys(names, LIBRARY)
    log = with_early_library(out, START_CUDA=1, GPROF_LOG="debug", **injection).stderr
    assert "tracing CUDA with" in log and "started it before" not in log
    assert counts(out, "nvtx") == {"constructor": 1, "destructor": 1}


def test_threads_and_cuda_that_start_before_us(out):
    stale = dict.fromkeys(["NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"], "/moved/libgprof.so")
    result = with_early_library(out, START_CUDA=1, **stale)
    assert "started it before" in result.stderr
    assert cpu_in(out, "InEarlyThread") == pytest.approx(200 * MS, rel=0.15)


def test_a_shell_pipeline(out):
    script = """
        trap 'echo trapped' USR1; kill -USR1 $$
        seq 300000 | sort -r | awk '{ sum += $1 } END { print sum }' | tee /dev/stderr | md5sum
        yes | head -1; echo ${PIPESTATUS[@]}
        (exit 7) & wait $!; echo $? $(ls /proc/self/fd) "$(echo nested "$(umask)")"
        timeout 0.1 sleep 5; echo $?
    """
    assert "141 0" in assert_unchanged(out, ["bash", "-c", script])


def test_make_and_git(out, tmp_path):
    (tmp_path / "Makefile").write_text(
        "all: a b\n\t@./a; ./b\n"
        "a b:\n\t@echo 'int puts(); int main() { puts(\"$@\"); }' | cc -w -O2 -x c -o $@ -\n"
    )
    script = """
        set -e; rm -rf .git a b; make -j2
        export GIT_AUTHOR_DATE=@1000000000 GIT_COMMITTER_DATE=@1000000000
        git init -q -b main; git add Makefile a b
        git -c user.name=test -c user.email=test@example.com commit -qm built
        git gc -q; git fsck; git log --stat | cat
    """
    assert assert_unchanged(out, ["sh", "-c", script], cwd=tmp_path).startswith("a\nb\ncommit ")


def test_exported_symbols_and_needed_libraries():
    exported = run(["nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY]).stdout.split()
    assert sorted(exported) == sorted(
        (ROOT / "tests/data/exported_symbols.txt").read_text().split()
    )
    needed = re.findall(r"NEEDED.*\[(.*)\]", run(["readelf", "-d", LIBRARY]).stdout)
    glibc = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert "libc.so.6" in needed and set(needed) <= glibc


def test_waits_newer_than_glibc_2_28_are_hooked_by_their_versions(out, tmp_path):
    names = ["pthread_cond_clockwait", "sem_clockwait"]
    source = "".join(f"int {name}(); void* use_{name} = {name};" for name in names)
    (tmp_path / "new.c").write_text(source + "int main(void) { return 0; }")
    run(["cc", "-pthread", "new.c", "-o", "new"], cwd=tmp_path)
    bindings = record(out, [tmp_path / "new"], LD_DEBUG="bindings").stderr
    for name in names:
        assert re.search(rf"/new \[0\] to {re.escape(str(LIBRARY))} .*`{name}'", bindings)


def test_the_library_has_no_initialisers():
    symbols = run(["nm", "--format=just-symbols", LIBRARY]).stdout.split()
    initialisers = {name for name in symbols if name.startswith("_GLOBAL__sub_I_")}
    assert initialisers <= {"_GLOBAL__sub_I_eh_alloc.cc", "_GLOBAL__sub_I_system_error.cc"}


@pytest.mark.parametrize("scenario", ["distinct-names", "distinct-registered-names"])
def test_memory_stays_flat_over_a_million_distinct_names(out, scenario):
    result = record(out, [PROGRAMS / "nvtx_scenarios", scenario, 1_000_000])
    early_kib, final_kib = map(int, result.stdout.split())
    assert final_kib < early_kib + 4096 and final_kib < 40 * 1024
    table = gpuprof("summary", out, "--report", "nvtx", "--raw-names", "--format", "csv").stdout
    names = [name for _, name, *_ in csv.reader(table.splitlines()[1:])]
    assert len(names) == len(set(names)) == 1_000_000
    assert "name 1000000 of many, all of them different" in names
