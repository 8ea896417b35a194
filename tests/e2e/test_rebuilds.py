"""Functions are named after the binary that was loaded, whatever becomes of its file."""

import re
import signal

import pytest
from support import ROOT, gpuprof, record, report, run, warnings

SOURCE = ROOT / "tests/programs/hosts/rebuilt.c"
NO_BUILD_ID = "-Wl,--build-id=none"


def build(path, function, *flags):
    run(["cc", "-O1", "-g", f"-DSOLVE={function}", SOURCE, "-o", path, *flags])
    return path


def build_library(path, function, *flags):
    return build(path, function, "-shared", "-fPIC", "-DWITHOUT_MAIN", *flags)


def build_with_library(folder):
    return build(folder / "app", "Unused", "-DWITHOUT_SOLVE", f"-L{folder}", "-lsolve")


def hottest(out):
    return report(out, "cpu")[0]["name"]


@pytest.mark.parametrize("flags", [[], [NO_BUILD_ID]])
def test_names_outlast_a_rebuild_after_the_plain_preload(out, tmp_path, flags):
    record(out, [build(tmp_path / "app", "First", *flags)])
    build(tmp_path / "app", "SecondAndLonger", *flags)
    assert hottest(out) == "First"
    assert "without lines" in warnings(out)
    assert [file.suffix for file in out.iterdir()] == [".gprof"]
    gpuprof("pack", out)
    assert hottest(out) == "First"


def test_names_in_a_library_outlast_a_kill_and_the_flight_recorder(out, tmp_path):
    library = build_library(tmp_path / "libsolve.so", "First")
    command = [build_with_library(tmp_path), "kill"]
    record(out, command, status=-signal.SIGKILL, LD_LIBRARY_PATH=tmp_path, GPROF_KEEP_LAST="1ms")
    library.unlink()
    assert hottest(out) == "First"


def test_a_program_that_is_replaced_as_it_starts_keeps_its_own_names(out, tmp_path):
    program = build(tmp_path / "app", "First", NO_BUILD_ID)
    record(out, [program, "mv", build(tmp_path / "new", "Wrong", NO_BUILD_ID), program])
    assert hottest(out) == "First"


def test_a_library_that_is_replaced_as_it_starts_gets_no_wrong_names(out, tmp_path):
    library = build_library(tmp_path / "libsolve.so", "First", NO_BUILD_ID)
    newer = build_library(tmp_path / "new.so", "Wrong", NO_BUILD_ID)
    record(out, [build_with_library(tmp_path), "mv", newer, library], LD_LIBRARY_PATH=tmp_path)
    assert re.fullmatch(r"libsolve\.so\+0x\w+", hottest(out))
    assert str(library) in warnings(out)


def test_a_library_on_a_relative_path_is_found_after_chdir(out, tmp_path):
    build_library(tmp_path / "libsolve.so", "First")
    record(out, [build_with_library(tmp_path), "cd", "/"], cwd=tmp_path, LD_LIBRARY_PATH=".")
    assert hottest(out) == "First"
    assert warnings(out) == ""
