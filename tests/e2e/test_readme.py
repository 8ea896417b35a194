"""The README's commands work as shown."""

import os
import re
import sys
from pathlib import Path

from support import BUILD, GPUPROF, ROOT, info, report, run

# These build the project, which takes minutes. Each has the file that runs it.
RUN_ELSEWHERE = {
    "pip install .": "tests/e2e/test_install.py, with a git URL for the dot",
    "tools/demo": "this one, by itself",
    "tools/test": ".ci/run",
}

TRAIN = "import torch\nfor _ in range(3):\n    torch.ones(2, 5) @ torch.ones(5, 3)\n"


def readme_commands():
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    return [line.split(" #")[0].strip() for block in blocks for line in block.splitlines()]


def test_commands_in_the_readme_run_in_order(tmp_path):
    (tmp_path / "app").symlink_to(BUILD / "example/heat")
    (tmp_path / "train.py").write_text(TRAIN)
    variables = {
        "PATH": f"{GPUPROF.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "GPROF_CACHE": BUILD / "cache/shims",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
    }
    commands = readme_commands()
    assert set(RUN_ELSEWHERE) <= set(commands)
    printed = {
        command: run(["bash", "-c", command], cwd=tmp_path, **variables).stdout
        for command in commands
        if command not in RUN_ELSEWHERE
    }

    assert "(heat.cc:" in printed["gpuprof summary gprof-out"]
    assert len({row["run"] for row in info(tmp_path / "gprof-out")}) == 2
    shapes = report(tmp_path / "torch-out", "ops", "--by", "shape")
    assert ("aten::mm", "[[2, 5], [5, 3]]", 3) in {
        (r["name"], r["shape"], r["count"]) for r in shapes
    }
    assert sorted(row["rank"] for row in info(tmp_path / "job")) == [0, 1]
    assert {path.name for path in (tmp_path / "job").glob("all_*")} == {
        "all_report.html",
        "all_trace.pftrace",
    }


def test_the_demo_runs_in_a_checkout():
    assert "Predicted gain" in run([ROOT / "tools/demo"], timeout=280).stdout
    assert info(BUILD / "demo/after")
