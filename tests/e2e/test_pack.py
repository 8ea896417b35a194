"""`gpuprof pack`, by itself and at the end of `gpuprof record`."""

import shutil
import signal

from support import GPUPROF, gpuprof, info, record, report, run

# Spins for longer than a process needs to leave a trace.
SPINNER = r"""
#include <signal.h>
#include <time.h>

static volatile long sink;

static inline __attribute__((always_inline)) void inlined_part(void) {
  for (int i = 0; i < 1000000; ++i) sink += i;
}

__attribute__((noinline)) void FUNCTION(void) {
  while (clock() < CLOCKS_PER_SEC / 6) inlined_part();
}

int main(int argc, char** argv) {
  FUNCTION();
  if (argc > 1) raise(SIGKILL);
}
"""


def build(folder, function):
    (folder / "spin.c").write_text(SPINNER)
    run(["cc", "-O2", "-g", f"-DFUNCTION={function}", "spin.c", "-o", "spin"], cwd=folder)
    return folder / "spin"


def functions(folder, *arguments):
    return {row["name"] for row in report(folder, "cpu", *arguments)}


def only_trace(folder):
    (path,) = folder.iterdir()
    return path


def test_names_survive_a_rebuild_and_a_move(tmp_path):
    gpuprof("record", "-o", tmp_path / "out", build(tmp_path, "first_build"))
    before = report(tmp_path / "out", "cpu", "--stack-depth", "3")
    assert before[0]["name"] == "inlined_part"
    assert (
        before[0]["stack"] == "main (spin.c:16) > first_build (spin.c:12) > inlined_part (spin.c:8)"
    )

    build(tmp_path, "second_build")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    (tmp_path / "no system").mkdir()
    elsewhere = ["--sysroot", tmp_path / "no system"]
    assert report(moved, "cpu", "--stack-depth", "3", *elsewhere) == before
    assert gpuprof("summary", moved, *elsewhere).stderr == ""


def test_no_pack_leaves_it_for_later(tmp_path):
    out = tmp_path / "out"
    program = build(tmp_path, "first_build")
    gpuprof("record", "--no-pack", "-o", out, program)
    unpacked, listing = only_trace(out).read_bytes(), info(out)

    kept = shutil.move(program, tmp_path / "kept")
    assert f"{program} is missing" in gpuprof("pack", out).stderr
    assert "inlined_part" not in functions(out)
    shutil.move(kept, program)
    assert gpuprof("pack", out).stderr == "gpuprof: packed 1 of 1 trace\n"
    program.unlink()
    assert "inlined_part" in functions(out)

    packed = only_trace(out).read_bytes()
    assert packed.startswith(unpacked)
    assert info(out) == listing
    assert "warning" not in gpuprof("pack", out).stderr
    assert only_trace(out).read_bytes() == packed


def test_better_symbols_replace_packed_offsets(tmp_path):
    out, symbols = tmp_path / "out", tmp_path / "symbols"
    symbols.mkdir()
    program = build(tmp_path, "hidden")
    shutil.copy(program, symbols)
    run(["strip", program])
    gpuprof("record", "-o", out, program)
    assert "hidden" not in functions(out)
    assert "hidden" in functions(out, "--symbols", symbols)
    gpuprof("pack", out, "--symbols", symbols)
    gpuprof("pack", out)
    assert "hidden" in functions(out)


def test_spools_are_folded_in(tmp_path):
    out = tmp_path / "out"
    record(out, [build(tmp_path, "spin"), "kill"], status=-signal.SIGKILL)
    assert len(list(out.glob("*.spool"))) == 1
    before = report(out, "cpu"), info(out)
    gpuprof("pack", out)
    assert only_trace(out).suffix == ".gprof"
    assert (report(out, "cpu"), info(out)) == before
    assert "250 ms" not in gpuprof("summary", out).stderr


def test_record_touches_only_its_own_files(tmp_path):
    out = tmp_path / "out"
    program = build(tmp_path, "spin")
    gpuprof("record", "--no-pack", "-o", out, program, "kill", status=-signal.SIGKILL)
    others = {path: path.read_bytes() for path in out.iterdir()}
    gpuprof("record", "-o", out, program, "kill", status=-signal.SIGKILL)
    assert all(path.read_bytes() == content for path, content in others.items())
    assert [path.suffix for path in out.iterdir() if path not in others] == [".gprof"]


def test_damage_is_not_hidden(tmp_path):
    out = tmp_path / "out"
    record(out, [build(tmp_path, "spin")])
    trace = only_trace(out)
    trace.write_bytes(trace.read_bytes() + b"x" * 30)
    gpuprof("pack", out)
    assert [(row["ended"], row["damaged_bytes"]) for row in info(out)] == [("exit", 30)]


def test_a_full_disk_leaves_the_trace_as_it_was(tmp_path):
    out = tmp_path / "out"
    record(out, [build(tmp_path, "spin")])
    before = only_trace(out).read_bytes()
    result = run(["prlimit", f"--fsize={len(before) + 10}", GPUPROF, "pack", out], status=1)
    assert "File too large" in result.stderr
    assert only_trace(out).read_bytes() == before
