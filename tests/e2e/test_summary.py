"""The default summary, which is short, against the whole one."""

import json
import re
from pathlib import Path

import pytest
from e2e.test_scale import generate
from support import converted, gpuprof


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    """A job with GPUs, MPI and a late rank."""
    folder = tmp_path_factory.mktemp("solver") / "traces"
    generate(folder, 4, 4000, 2)
    return folder


def tables_in(text):
    return re.findall(r"^[A-Z].* \((\w+)\)$", text, re.MULTILINE)


def test_findings_follow_the_verdict_and_the_rest_is_named(solver):
    brief = gpuprof("summary", solver, COLUMNS=200).stdout
    whole = gpuprof("summary", solver, "--all", COLUMNS=200).stdout
    assert brief.split("\n\n")[:2] == whole.split("\n\n")[:2]
    assert brief.split("\n\n")[2].startswith("Advice (advice)\n1. ")
    assert tables_in(brief)[:2] == ["advice", "ranks"] and len(tables_in(brief)) == 4
    assert len(brief.splitlines()) < 70 < len(whole.splitlines())
    left_out = brief.rstrip().rpartition("--report NAME: ")[2].split(", ")
    assert sorted(tables_in(brief) + left_out) == sorted(tables_in(whole))


def test_files_and_options_for_tables_give_them_all(solver):
    every = tables_in(gpuprof("summary", solver, "--all").stdout)
    assert tables_in(gpuprof("summary", solver, "--by", "rank").stdout) == every
    assert set(json.loads(gpuprof("summary", solver, "--format", "json").stdout)) >= set(every)
    in_file = tables_in(converted(solver, "rank0_summary.txt"))
    assert in_file[0] == "advice" and {"gpu", "kernels", "api", "nvtx", "mpi"} <= set(in_file)
    assert "give one" in gpuprof("summary", solver, "--all", "--report", "gpu", status=2).stderr


def test_reports_that_are_asked_for_are_shown_even_if_they_say_little():
    healthy = Path(__file__).parents[1] / "data/format-1/rank0-node0-10360.gprof"
    assert "ranks" not in tables_in(gpuprof("summary", healthy, "--all").stdout)
    text = gpuprof("summary", healthy, "--report", "advice", "--report", "ranks").stdout
    assert tables_in(text) == ["advice", "ranks"] and "No findings" in text
