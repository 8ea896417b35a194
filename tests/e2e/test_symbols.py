"""Naming addresses from binaries that are optimised, stripped, moved or rebuilt."""

import os
import re
import shutil

import pytest
from support import gpuprof, record, report, run

PROGRAM = r"""
#include <time.h>

static volatile long sink;

namespace physics {
namespace {
struct Grid {
  __attribute__((always_inline)) void relax(int cells) const {
    for (int i = 0; i < cells; ++i) sink = sink + i;
  }
};
}  // namespace

template <int kCells>
__attribute__((noinline)) long STEP(const char*) {
  while (clock() < CLOCKS_PER_SEC / 6) Grid().relax(kCells);
  return sink;
}
}  // namespace physics

int main(int, char** argv) { return physics::STEP<1000000>(argv[0]) == 1; }
"""

STEP = "physics::step<1000000>"
RELAX = "physics::(anonymous namespace)::Grid::relax"
FULL_STACK = f"main (app.cc:22) > {STEP} (app.cc:17) > {RELAX} (app.cc:10)"

LIBRARY_SOURCE = r"""
#include <time.h>
static volatile long sink;
void exported_neighbour(void) { sink = 1; }
static __attribute__((noinline)) void hidden(void) {
  while (clock() < CLOCKS_PER_SEC / 6) for (int i = 0; i < 1000000; ++i) sink += i;
}
void entry(void) { hidden(); sink = 2; }
"""


def build(folder, *flags, compiler="c++", step="step"):
    (folder / "app.cc").write_text(PROGRAM)
    run([compiler, "-O2", "-g", f"-DSTEP={step}", *flags, "app.cc", "-o", "app"], cwd=folder)
    return folder / "app"


def recorded(program):
    folder = program.parent / "out"
    record(folder, [program])
    return folder


def hottest(folder, *arguments):
    return report(folder, "cpu", *arguments)[0]["name"]


def hottest_stack(folder, *arguments):
    return report(folder, "cpu", "--stack-depth", "9", *arguments)[0]["stack"]


def split_debug_info(program, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run(["objcopy", "--only-keep-debug", program, debug_file])
    run(["strip", program])


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("c++", []),
        ("c++", ["-gdwarf-4", "-gz", "-no-pie"]),
        ("c++", ["-gsplit-dwarf"]),
        ("c++", ["-flto"]),
        ("clang++-22", ["-gdwarf-5"]),
    ],
)
def test_inlined_frames_and_lines(tmp_path, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    assert hottest_stack(recorded(build(tmp_path, *flags, compiler=compiler))) == FULL_STACK


def test_without_debug_information_functions_keep_their_names(tmp_path):
    assert hottest_stack(recorded(build(tmp_path, "-g0"))) == f"main > {STEP}"


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debug_link_is_followed_only_to_the_same_build(tmp_path, build_id):
    debug_file = tmp_path / ".debug/other-name.dbg"
    program = build(tmp_path, f"-Wl,--build-id={build_id}")
    split_debug_info(program, debug_file)
    run(["objcopy", f"--add-gnu-debuglink={debug_file}", program])
    out = recorded(program)
    assert hottest_stack(out) == FULL_STACK

    (tmp_path / "v2").mkdir()
    split_debug_info(build(tmp_path / "v2", f"-Wl,--build-id={build_id}", step="wrong"), debug_file)
    assert re.fullmatch(r"app\+0x[0-9a-f]+", hottest(out))


def test_debug_files_are_found_by_build_id(tmp_path):
    program = build(tmp_path, "-Wl,--build-id=0xab0123456789cdef")
    debug_folder = tmp_path / "root/usr/lib/debug"
    split_debug_info(program, debug_folder / ".build-id/ab/0123456789cdef.debug")
    out = recorded(program)
    program.unlink()
    assert hottest_stack(out, "--symbols", debug_folder) == FULL_STACK
    assert hottest_stack(out, "--sysroot", tmp_path / "root") == FULL_STACK


@pytest.mark.parametrize(("build_id", "cause"), [("sha1", "rebuilt"), ("none", "has changed")])
def test_another_build_never_lends_its_names(tmp_path, build_id, cause):
    program = build(tmp_path, f"-Wl,--build-id={build_id}")
    out = tmp_path / "out"
    for rank in (0, 1):
        record(out, [program], GPROF_RUN="job", PMI_RANK=rank, PMI_SIZE=2)
    in_sysroot = tmp_path / "root" / program.relative_to("/")
    in_sysroot.parent.mkdir(parents=True)
    shutil.move(program, in_sysroot)

    def warning():
        assert hottest_stack(out) == f"main > {STEP}"  # These are in the trace.
        (line,) = gpuprof("summary", out).stderr.splitlines()
        return line

    assert f"{program} is missing" in warning()
    os.mkfifo(program)
    assert f"{program} is missing" in warning()
    program.unlink()
    build(tmp_path, f"-Wl,--build-id={build_id}", step="stop")
    assert cause in warning()
    assert hottest(out, "--symbols", in_sysroot.parent) == RELAX
    assert hottest(out, "--sysroot", tmp_path / "root") == RELAX


def test_stripped_code_does_not_borrow_its_neighbours_name(tmp_path):
    (tmp_path / "lib.c").write_text(LIBRARY_SOURCE)
    (tmp_path / "main.c").write_text("void entry(void); int main(void) { entry(); }")
    library = tmp_path / "libwork.so"
    run(
        ["cc", "-O1", "-fno-toplevel-reorder", "-fPIC", "-shared", "lib.c", "-o", library],
        cwd=tmp_path,
    )
    start = re.search(r"0*(\w+) t hidden", run(["nm", library]).stdout)[1]
    run(["strip", library])
    run(["cc", "main.c", library, "-o", "app"], cwd=tmp_path)
    out = recorded(tmp_path / "app")
    assert hottest_stack(out) == f"main > entry > libwork.so+0x{start}"


def test_time_in_the_linkers_stubs_is_the_callers(tmp_path):
    (tmp_path / "tiny.c").write_text("int tiny(int x) { return x + 1; }")
    (tmp_path / "app.c").write_text("""
        #include <time.h>
        int tiny(int x);
        int main(void) {
          while (clock() < CLOCKS_PER_SEC / 2)
            for (int i = 0; i < 1000000;) i = tiny(i);
        }""")
    run(["cc", "-O2", "-shared", "-fPIC", "tiny.c", "-o", tmp_path / "libtiny.so"], cwd=tmp_path)
    run(["cc", "-O2", "app.c", tmp_path / "libtiny.so", "-o", "app"], cwd=tmp_path)
    record(tmp_path / "out", [tmp_path / "app"])
    rows = {row["name"]: row["self_ns"] for row in report(tmp_path / "out", "cpu")}
    assert rows["main"] + rows["tiny"] > 0.9 * sum(rows.values())
    assert not [name for name in rows if name.startswith(("app+", "[plt]"))]
