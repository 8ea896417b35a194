"""Unusual programs run as they do alone, and are still recorded."""

import signal

from support import BUILD, ROOT, counts, info, record, report, run

SOURCES = ROOT / "tests/programs/hosts"


def build(folder, name, *flags, output="app"):
    include = f"-I{BUILD}/deps/cuda/include"
    run(["cc", "-O1", "-pthread", include, SOURCES / name, "-o", folder / output, *flags, "-ldl"])
    return folder / output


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
