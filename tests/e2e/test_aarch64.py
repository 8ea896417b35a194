"""The library for aarch64 under qemu-user, with its traces read by this machine's gpuprof.

qemu keeps the host's memory order and page size, so this cannot show faults that depend on those.
Two kinds of test cannot run: qemu 7.2 aborts when a forked child starts a thread, and its own
thread keeps a process alive after the program's last has ended.
"""

import random
import re
import shlex
import time

import pytest
import support
from e2e import test_cpu, test_endings, test_frames, test_nvtx
from e2e.test_cpu import (  # noqa: F401
    test_every_thread_is_sampled,
    test_stacks_lead_out_of_a_signal_handler,
)
from e2e.test_endings import (  # noqa: F401
    check_against_emitters_own_count,
    counts_in,
    test_a_hanging_process_can_be_read_and_then_killed_with_its_group,
    test_ending_while_other_threads_emit,
    test_every_range_survives_and_reading_changes_nothing,
)
from e2e.test_frames import (  # noqa: F401
    test_a_frame_that_only_libunwind_can_step,
    test_a_kernel_without_tables_gets_its_caller_and_not_a_stale_one,
    test_generated_code_is_named_by_its_caller_and_may_be_replaced,
    test_stacks_that_fail_are_a_loss_with_their_share,
)
from e2e.test_nvtx import (  # noqa: F401
    test_awkward_names,
    test_busy_threads_lose_nothing,
    test_c_colours_categories_payloads_and_thread_names,
    test_c_ranges_and_return_values,
    test_cpp_wrappers,
    test_default_clock_agrees_with_clock_gettime,
    test_pytorch_suffixes_are_grouped_and_can_be_restored,
    test_short_threads_keep_their_own_ids,
    test_source_can_be_turned_off,
)
from support import BUILD, ROOT, recording, run, wait_for

pytestmark = pytest.mark.variants

CROSS = BUILD / "aarch64"
LIBRARY = CROSS / "lib/libgprof.so"
# Pointer authentication is on, with a cipher that is quick to emulate.
QEMU = ["qemu-aarch64", "-cpu", "max,pauth-impdef=on", "-L", "/usr/aarch64-linux-gnu"]


@pytest.fixture(scope="module")
def launchers(tmp_path_factory):
    """A script for each program, which runs it in qemu with the preload."""
    assert LIBRARY.exists(), "run `cmake --preset aarch64 && cmake --build --preset aarch64`"
    folder = tmp_path_factory.mktemp("aarch64")
    for program in (CROSS / "programs").iterdir():
        command = shlex.join([*QEMU, "-E", f"LD_PRELOAD={LIBRARY}", str(program)])
        (folder / program.name).write_text(f'#!/bin/sh\nulimit -c 0\nexec {command} "$@"\n')
        (folder / program.name).chmod(0o755)
    return folder


def record_without_qemus_words(*arguments, **options):
    result = support.record(*arguments, **options)
    result.stderr = re.sub(r"qemu: uncaught target signal .*\n", "", result.stderr)
    return result


@pytest.fixture(autouse=True)
def emulated(monkeypatch, launchers):
    """Points the imported tests at the launchers."""
    monkeypatch.setattr(support, "LIBRARY", "")
    monkeypatch.setattr(test_endings, "record", record_without_qemus_words)
    for module in (test_cpu, test_endings, test_frames, test_nvtx):
        monkeypatch.setattr(module, "PROGRAMS", launchers)
        monkeypatch.setattr(module, "SCENARIOS", launchers / module.SCENARIOS.name)


@pytest.fixture
def counter_file(tmp_path):
    (tmp_path / "counts").write_bytes(bytes(4096))
    return tmp_path / "counts"


def test_it_is_for_aarch64_and_exports_what_the_other_library_does():
    assert "AArch64" in run(["readelf", "-h", LIBRARY]).stdout
    exported = run(["nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY]).stdout
    expected = (ROOT / "tests/data/exported_symbols.txt").read_text()
    assert sorted(exported.split()) == sorted(expected.replace("2.3.2", "2.17").split())


def test_kills_at_20_random_moments_lose_and_double_nothing(tmp_path, launchers, counter_file):
    moments = random.Random(3)
    for attempt in range(20):
        out = tmp_path / str(attempt)
        counter_file.write_bytes(bytes(4096))
        # A ring holds 32,768 ranges, and some kills must come after it wraps.
        least = 100_000 if attempt % 10 == 0 else 0
        with recording(out, [launchers / "ending_scenarios", "emitter", counter_file, "hang", 0]):
            wait_for(lambda least=least: max(counts_in(counter_file)) > least)
            time.sleep(moments.random() ** 2 * 0.3)
        assert check_against_emitters_own_count(out, counter_file) > least
