"""Plants faults, and counts how often the first finding names the cause and its line."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from answers.apart import FAULTS_APART
from answers.catalogue import DDP, GPU_TRAINING, STAGES, STENCIL, THREADED_STENCIL, TRAINING, lammps
from answers.runs import PROGRAMS, Program, ask_gpuprof, record


@dataclass(frozen=True)
class Fault:
    """`name` is the program's argument, and its lines end with a comment "fault: NAME"."""

    program: Program
    name: str
    rules: str  # Those that name its cause.

    def lines(self) -> list[str]:
        """None for a fault that lies outside the program's lines, as too few cores do."""
        text = (PROGRAMS / self.program.name).read_text().splitlines()
        marked = (n for n, line in enumerate(text, 1) if line.endswith(f"fault: {self.name}"))
        return [f"({self.program.name}:{number})" for number in marked]

    def is_named_by(self, finding: dict[str, Any]) -> bool:
        lines = self.lines()
        is_there = not lines or any(line in (finding["site"] or "") for line in lines)
        return is_there and finding["rule"] in self.rules.split()


FAULTS = [
    Fault(GPU_TRAINING, "slow-read", "gpu-gaps"),
    Fault(GPU_TRAINING, "augment", "gpu-gaps"),
    Fault(GPU_TRAINING, "item", "scalar-sync"),
    Fault(GPU_TRAINING, "synchronize", "needless-sync"),
    Fault(GPU_TRAINING, "tiny-launches", "launch-bound"),
    Fault(GPU_TRAINING, "pageable", "pageable-copies"),
    Fault(GPU_TRAINING, "tiny-copies", "tiny-copies"),
    Fault(GPU_TRAINING, "malloc", "allocation-in-loop"),
    Fault(GPU_TRAINING, "gil", "gil"),
    Fault(GPU_TRAINING, "checkpoint", "gpu-gaps"),
    Fault(TRAINING, "slow-decode", "slow-worker"),
    Fault(TRAINING, "slow-read", "slow-worker"),
    Fault(TRAINING, "collect", "garbage-collection"),
    Fault(TRAINING, "gil", "gil"),
    Fault(TRAINING, "few-cores", "too-few-cores"),
    Fault(TRAINING, "upload", "blocked"),
    Fault(DDP, "late-rank", "straggler"),
    Fault(DDP, "all-reduce", "exposed-communication"),
    Fault(STENCIL, "refine", "straggler"),
    Fault(STENCIL, "rotate", "imbalance"),
    Fault(STENCIL, "gather-field", "exposed-communication"),
    Fault(THREADED_STENCIL, "triangle", "thread-imbalance"),
]

# The rules that name the cause of each fault in apart.py.
RULES_APART = {
    "stop_check": "scalar-sync",
    "head_loop": "launch-bound",
    "pageable_offload": "pageable-copies",
    "block_split": "imbalance",
    "single_sends": "exposed-communication",
    "every_frame": "straggler",
    "threads": "gil",
    "collections": "garbage-collection",
    "serial_downloads": "blocked slow-worker",
    "wide_lock": "lock-contention",
    "inherited_pinning": "too-few-cores",
    "byte_reads": "blocked",
}

HEALTHY = {
    "GPU training": GPU_TRAINING,
    "GPU training with a graph": GPU_TRAINING.given("graph"),
    "GPU training with uploads on a second stream": GPU_TRAINING.given("prefetch"),
    "PyTorch": TRAINING.given("no-workers"),
    "PyTorch with a loader's worker": TRAINING,
    # So small a model has one bucket, and an all-reduce in every step takes a sixth of its loop.
    # With malloc's own limits, one rank in some runs loses 6% to page faults, and is told so.
    "DDP that accumulates gradients": replace(
        DDP.given("accumulate"),
        variables={"MALLOC_TRIM_THRESHOLD_": 1 << 30, "MALLOC_MMAP_THRESHOLD_": 32 << 20},
    ),
    "a stencil on 2 ranks": STENCIL,
    "a stencil on 2 threads": THREADED_STENCIL,
    "stages on 2 threads": STAGES.given(1, 1),
    "LAMMPS": lammps(1),
}


def findings_of(program: Program) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="gpuprof-bench-") as folder:
        traces = record(program, Path(folder))
        findings: list[dict[str, Any]] = ask_gpuprof("summary", traces, "--report", "advice")
        return findings


def show(is_right: bool, title: str, findings: Sequence[dict[str, Any]]) -> None:
    first = [f"{f['rule']} {f['percent']:.0f}% {f['site']}" for f in findings[:1]] or ["no finding"]
    print(f"  {'right' if is_right else 'WRONG'}  {title:48} {first[0]}", flush=True)


def score(title: str, faults: Sequence[Fault], wanted: Sequence[str]) -> None:
    print(title)
    results = []
    for fault in faults:
        name = " ".join(map(str, [fault.program.name, *fault.program.arguments, fault.name]))
        if all(word in name for word in wanted):
            findings = findings_of(fault.program.given(fault.name))
            results.append(bool(findings) and fault.is_named_by(findings[0]))
            show(results[-1], name, findings)
    print(f"  {sum(results)} of {len(results)} named, with their lines\n")


def main(wanted: Sequence[str] = tuple(sys.argv[1:])) -> None:
    """Runs the cases whose names have all the `wanted` words."""
    score("Faults", FAULTS, wanted)
    apart = [Fault(program, name, RULES_APART[name]) for program, name, _ in FAULTS_APART]
    score("Faults that were written apart from the rules", apart, wanted)
    print("Healthy programs")
    results = []
    for name, program in HEALTHY.items():
        if not all(word in f"healthy {name}" for word in wanted):
            continue
        if not program.is_installed():
            print(f"  {program.name} is not installed, so {name} is left out")
            continue
        findings = findings_of(program)
        results.append(not findings)
        show(results[-1], name, findings)
    print(f"  {sum(results)} of {len(results)} got no finding")


if __name__ == "__main__":
    main()
