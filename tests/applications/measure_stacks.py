"""For tools/test-stacks. Prints a table of broken stacks and wrong callers, and judges it."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
# Spinning workers would water down the share of the kernels.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# How each program's inferred callers are checked: see check_inference.cc.
TRUTHS = {
    "numpy_openblas": "stepping",
    "torch_matmul": "stepping",
    "torch_convolution": "stepping",
    "numba_loops": "stepping",
    "lammps": "tables",
    "python_modules": "tables",
}
MOST_BROKEN, MOST_WRONG, LEAST_CHECKED = 0.01, 0.001, 1000


def run(name: str, seconds: int, size: int, variables: dict[str, str]) -> str:
    if name == "lammps":
        command = ["lmp", "-in", str(HERE / "melt.lammps"), "-log", "none"]
        command += ["-var", "seconds", str(seconds)]
        variables = variables | {"OMPI_MCA_ess_singleton_isolated": "1"}
    else:
        python = os.environ["NUMBA_PYTHON"] if name == "numba_loops" else sys.executable
        command = [python, str(HERE / "workloads.py"), name, str(seconds), str(size)]
    environment = os.environ | ONE_THREAD | variables
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stderr


def sampled_time(name: str) -> Counter[str]:
    """Of the whole process, with its start-up."""
    with tempfile.TemporaryDirectory() as folder:
        run(name, 8, 600, {"LD_PRELOAD": str(BUILD / "lib/libgprof.so"), "GPROF_OUTPUT": folder})
        convert = [str(BUILD / "bin/gpuprof"), "convert", folder, "--format", "stacks"]
        subprocess.run(
            [*convert, "--inferred-steps", "-o", f"{folder}/out"], check=True, capture_output=True
        )
        lines = Path(folder, "out/rank0_stacks.txt").read_text().splitlines()
    times: Counter[str] = Counter()
    for line in lines:
        stack, ns = line.rsplit(" ", 1)
        for part in ("", "[unwind failed]", "[inferred step]"):
            if part in stack and stack != "[kernel or unsampled]":
                times[part] += int(ns)
    return times


def checked_callers(name: str) -> Counter[str]:
    """Small inputs let a kernel return within the steps that the check may take."""
    variables = {"LD_PRELOAD": str(BUILD / "lib/libcheck_inference.so"), "CHECK_BY": TRUTHS[name]}
    seconds, size = (60, 32) if TRUTHS[name] == "stepping" else (8, 600)
    if name == "torch_matmul":  # Its kernels are the longest.
        seconds *= 2
    output = run(name, seconds, size, variables)
    print(*sorted(set(re.findall(r"wrong caller.*\n", output))), sep="", end="")
    last = re.findall(r"checked:.*", output)[-1]
    return Counter({word: int(count) for word, count in re.findall(r"(\w+)=(\d+)", last)})


def main(names: list[str]) -> int:
    print(f"{'program':18} sampled  inferred  broken  truth     checked  wrong  unfinished")
    passed = True
    for name in names:
        times, counts = sampled_time(name), checked_callers(name)
        broken, checked = times["[unwind failed]"] / times[""], counts["right"] + counts["wrong"]
        print(
            f"{name:18} {times[''] / 1e9:5.1f} s  {times['[inferred step]'] / times['']:8.1%}  "
            f"{broken:6.2%}  {TRUTHS[name]:8}  {checked:7}  {counts['wrong']:5}  "
            f"{counts['unfinished']:10}",
            flush=True,
        )
        passed &= broken < MOST_BROKEN and checked >= LEAST_CHECKED
        passed &= counts["wrong"] < MOST_WRONG * checked
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(TRUTHS)))
