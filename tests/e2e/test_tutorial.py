"""`gpuprof demo`, and the tutorial that starts with it."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from e2e.guides import assert_shows, blocks, follow_tutorial
from support import GPUPROF, ROOT, by, gpuprof, report, run

DEMO = ROOT / "tools/example/demo"
conclusion = runpy.run_path(DEMO / "show.py")["conclusion"]


def shell(command, folder, **variables):
    path = f"{GPUPROF.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = ["bash", "-c", f"exec 2>&1; {command}"]
    return run(script, cwd=folder, PATH=path, COLUMNS=80, **variables).stdout


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    return folder / "gprof-demo", follow_tutorial(shell, folder)


@pytest.mark.alone
def test_the_tutorial_prints_what_it_shows_and_its_fix_works(followed):
    folder, printed = followed
    assert {command.split()[1] for command in printed} >= {"record", "summary", "whatif", "diff"}

    def collecting(traces):
        rows = report(folder / traces, "wall")
        return sum(
            r["total_ns"] for r in rows if r["state"] == "gc" and r["site"].startswith("main")
        )

    assert collecting("fast") < collecting("slow") / 2  # It is a twentieth.


@pytest.mark.alone
def test_the_demo_names_the_planted_line_and_quotes_the_engines_figures(followed):
    folder, printed = followed
    lines = (DEMO / "train.py").read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if "gc.collect()" in line)
    finding = next(r for r in report(folder / "before", "advice") if "garbage" in r["rule"])
    assert finding["site"] == f"main (train.py:{number})"

    totals = gpuprof(
        "diff", "before", "after", "--report", "totals", "--format", "json", cwd=folder
    )
    gains = finding["saving_ns"], -by(json.loads(totals.stdout))["elapsed"]["change_ns"]
    output = printed["gpuprof demo"]
    assert "Predicted gain {:.2f} s, measured {:.2f} s".format(*(g / 1e9 for g in gains)) in output
    losses = re.findall(r"^step .*", output, re.M)
    assert losses[:4] == losses[4:] != [], "the fix changed what the job computes"


@pytest.mark.alone
def test_the_readme_shows_what_the_demo_prints(followed):
    ((_, excerpt),) = blocks(ROOT / "README.md", "text")
    *finding, last_line = excerpt.splitlines()
    assert_shows(followed[1]["gpuprof demo"], "\n".join(finding))
    # Whether they agree in this run depends on the machine's load.
    assert_shows(conclusion(1e9, 1e9, 1e8, 1e9), last_line)


@pytest.mark.parametrize(("measured", "word"), [(1.05, "agree"), (1.2, "differ"), (0.8, "differ")])
def test_the_demo_does_not_claim_an_agreement_that_it_did_not_see(measured, word):
    assert f"they {word}" in conclusion(1e9, measured * 1e9, 0.1e9, 1e9)


def test_the_demo_overwrites_no_file_of_the_users(tmp_path):
    (tmp_path / "train.py").write_text("mine")
    result = gpuprof("demo", "-o", tmp_path, "--python", sys.executable, status=1)
    assert "train.py is not the demo's own" in result.stderr and "with -o" in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_demo_says_that_it_needs_python(tmp_path):
    assert "needs Python" in gpuprof("demo", cwd=tmp_path, PATH=tmp_path, status=1).stderr


@pytest.mark.parametrize("printed", ["2.5 s at a.py:8", "2.5 s in a.py:7", ""])
def test_an_excerpt_may_differ_in_its_times_but_not_its_words_or_lines(printed):
    assert_shows("took 2.5 s\n  at a.py:7", "981 ms at a.py:7\n")
    with pytest.raises(AssertionError):
        assert_shows(printed, "981 ms at a.py:7\n")
