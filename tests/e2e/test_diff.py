"""`gpuprof diff` on real processes, with the stand-ins for kernels and copies."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import pytest
from support import PROGRAMS, STANDIN, by, gpuprof, record, stacks

SCRIPT = """\
import time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(20000))
def main():
    spin({})
main()
"""


def on_standins(folder: Path, *scenario: str, kernel_ns: int = 100_000, **variables: Any) -> Path:
    settings = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_KERNEL_NS": kernel_ns, "GPROF_TRACE": "cuda"}
    record(folder, [PROGRAMS / "cuda_scenarios", *scenario], **(settings | variables))
    return folder


def rows(name: str, *arguments: Any) -> list[dict[str, Any]]:
    return json.loads(gpuprof("diff", *arguments, "--report", name, "--format", "json").stdout)


def folded(file: Path) -> dict[str, tuple[int, int]]:
    lines = (line.rsplit(" ", 2) for line in file.read_text().splitlines())
    return {stack: (int(before), int(after)) for stack, before, after in lines}


@pytest.fixture(scope="module")
def base(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """100 kernels of 100 us."""
    return on_standins(tmp_path_factory.mktemp("base"), "many", "100")


def test_a_second_run_passes_the_gate(base: Path, out: Path) -> None:
    result = gpuprof("diff", base, on_standins(out, "many", "100"), "--fail-above", "5%")
    assert result.stderr.endswith("--fail-above 5% passed\n")
    assert [row["verdict"] for row in rows("kernels", base, out)] == ["same"]


def test_a_slower_kernel_fails_the_gate_and_is_named(base: Path, out: Path) -> None:
    on_standins(out, "many", "100", kernel_ns=110_000)
    result = gpuprof("diff", base, out, "--fail-above", "5%", status=3, COLUMNS=80)
    total, cause = result.stderr.splitlines()
    assert "failed: kernel time grew by 1.00 ms (10.0%), from 10.0 ms to 11.0 ms" in total
    assert "Scale(float*) at Launch (cuda_scenarios.cu:" in cause
    tables = result.stdout.splitlines()[2:]
    assert any("Scale" in line and "+1.00 ms" in line for line in tables)
    assert max(map(len, tables)) <= 80
    gpuprof("diff", base, out, "--fail-above", "11%")
    gpuprof("diff", out, base, "--fail-above", "5%")


def test_copies_come_and_kernels_go_in_every_format(base: Path, out: Path) -> None:
    on_standins(out, "copies")
    tables = json.loads(gpuprof("diff", base, out, "--format", "json").stdout)
    assert [(row["verdict"], row["change_ns"]) for row in tables["kernels"]] == [("gone", -(10**7))]
    assert [row["verdict"] for row in tables["memcpy"]] == ["new"] * 6
    upload = by(tables["memcpy"])["Memcpy HtoD (Pageable -> Device)"]
    assert upload["after_ns"] == 1100  # 1 us, and 1000 bytes at 10 GB/s.
    assert upload["site"].startswith("Copies (cuda_scenarios.cu:")
    result = gpuprof("diff", base, out, "--report", "memcpy", "--format", "csv", "--limit", "2")
    names = [row["name"] for row in csv.DictReader(result.stdout.splitlines())]
    assert names == [row["name"] for row in tables["memcpy"][:2]]
    assert "only A has kernel time" in gpuprof("diff", base, out).stderr


def test_gpu_stacks_have_the_weights_of_each_run(base: Path, tmp_path: Path) -> None:
    after = on_standins(tmp_path / "after", "many", "30")
    gpuprof("diff", base, after, "-o", tmp_path / "stacks")
    [(frames, _)] = stacks(after, "rank0_gpu_stacks.txt")
    assert folded(tmp_path / "stacks/diff_gpu_stacks.txt") == {";".join(frames): (10**7, 3 * 10**6)}


def test_dropped_records_do_not_pass_for_an_improvement(base: Path, out: Path) -> None:
    on_standins(out, "many", "100", STANDIN_DROP_EVERY=2)
    said = gpuprof("diff", base, out, "--fail-above", "5%").stderr
    assert "warning: B: rank 0: GPU records dropped" in said
    assert "passed, but B is incomplete" in said
    assert [row["verdict"] for row in rows("kernels", base, out)] == ["faster?"]


def test_a_cut_trace_is_warned_of(base: Path, tmp_path: Path) -> None:
    [trace] = base.glob("*.gprof")
    (tmp_path / trace.name).write_bytes(trace.read_bytes()[:-20])
    assert "B is incomplete, so what looks like an improv" in gpuprof("diff", base, tmp_path).stderr
    assert "A is incomplete, so what looks like a regress" in gpuprof("diff", tmp_path, base).stderr


def test_runs_in_one_folder(out: Path) -> None:
    for count in ("1", "2", "3"):
        on_standins(out, "many", count, GPROF_RUN=f"run{count}")

    def counts(*arguments: Any) -> tuple[int, int]:
        [row] = rows("kernels", *arguments)
        return row["before_count"], row["after_count"]

    assert counts(out) == counts(out, out) == (2, 3)
    assert counts(out, "--run-a", "run1") == (1, 3)
    assert counts(out, "--run-b", "run2") == (1, 2)
    assert counts(out, "--run-a", "run3", "--run-b", "run1") == (3, 1)
    assert "no run before run1" in gpuprof("diff", out, "--run-b", "run1", status=1).stderr
    assert "the runs are run1, run2" in gpuprof("diff", out, "--run-a", "x", status=1).stderr


def test_unlike_ranks_are_warned_of(base: Path, out: Path) -> None:
    for rank in (0, 1):
        on_standins(out, "many", "100", PMI_RANK=rank, PMI_SIZE=2, GPROF_RUN="job")
    assert "A has rank 0 but B has ranks 0-1" in gpuprof("diff", base, out).stderr
    assert gpuprof("diff", base, out, "--rank", "0").stderr == ""
    assert rows("kernels", base, out, "--rank", "0")[0]["verdict"] == "same"


def test_an_edited_script_matches_its_old_lines(tmp_path: Path) -> None:
    script, a, b = tmp_path / "job.py", tmp_path / "a", tmp_path / "b"
    for folder, text in [(a, SCRIPT.format(0.15)), (b, "\n\n\n" + SCRIPT.format(0.9))]:
        script.write_text(text)
        record(folder, [sys.executable, script])
    top = next(row for row in rows("cpu", a, b) if row["name"] == "spin (job.py)")
    assert (top["before_site"], top["site"]) == ("main (job.py:6)", "main (job.py:9)")
    assert top["verdict"] == "slower"
    result = gpuprof("diff", a, b, "--fail-above", "5%", "-o", tmp_path, status=3)
    assert "spin (job.py) at main (job.py:9) grew" in result.stderr
    weights = folded(tmp_path / "diff_stacks.txt")
    [spin] = [pair for stack, pair in weights.items() if stack.endswith(";spin (job.py)")]
    assert spin == (top["before_ns"], top["after_ns"])


def test_the_same_computation_passes_the_gate(tmp_path: Path) -> None:
    for side in "ab":
        record(tmp_path / side, [PROGRAMS / "cpu_scenarios", "burn", "300"])
    gpuprof("diff", tmp_path / "a", tmp_path / "b", "--fail-above", "5%")
    total = by(rows("totals", tmp_path / "a", tmp_path / "b"))["cpu"]
    assert total["verdict"] in ("noise", "same")
    assert total["before_ns"] > 200e6


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "give a second folder"),
        ([".", "."], 2, "compares two"),
        ([".", "--fail-above", "lots"], 2, "such as 5%"),
        ([".", "--fail-above=-5%"], 2, "such as 5%"),
        ([".", "--report", "kernel"], 2, "did you mean kernels?"),
        ([".", "--format", "csv"], 2, "--report"),
        (["missing"], 1, "No such file"),
        ([".", "--fail-above", "5%", "--report", "cpu"], 1, "nothing to judge"),
        ([".", "--fail-above", "5%", "--from", "1h"], 1, "nothing to judge"),
        ([".", "--to", "1h"], 0, "a slower program does less"),
    ],
)
def test_mistakes_are_named(base: Path, arguments: list[str], status: int, message: str) -> None:
    assert message in gpuprof("diff", ".", *arguments, status=status, cwd=base).stderr
