"""Ratios of a program's time under each tool to its time alone, with their intervals.

Two processes of one program differ in speed for all their lives, by where their memory lies. So
the unit is a *set*: a fresh run under each tool, which take turns. The interval is across sets.
"""

import contextlib
import math
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from side_by_side import lab

from whole_programs.catalogue import Program
from whole_programs.runs import Run, ServerRun

ALONE = "alone"
TURN_SECONDS = 0.24  # As long as the writer waits between frames, so that each turn has one.
FEWEST_ROUNDS = 3
# Student's t for 95%, from 1 degree of freedom on.
T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13)


class Turn(NamedTuple):
    seconds: float
    times: list[float]  # As Run.work gives them.


@dataclass
class Result:
    """Of one tool. All but `ratios` are sums over the measured turns."""

    ratios: dict[str, list[float]] = field(default_factory=dict)  # By figure, one for each set.
    seconds: float = 0
    steps: int = 0
    steps_seconds: float = 0
    own_threads_ns: int = 0
    trace_bytes: int = 0
    samples: int = 0
    sampled_ns: int = 0


def interval(ratios: list[float]) -> tuple[float, float, float]:
    """The geometric mean of two or more ratios, and the ends of its 95% interval."""
    logs = [math.log(ratio) for ratio in ratios]
    mean, error = statistics.mean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    reach = T_95[min(len(logs) - 2, len(T_95) - 1)] * error
    return math.exp(mean), math.exp(mean - reach), math.exp(mean + reach)


def ratio_of_turns(times: list[float], alone: list[float]) -> float:
    """Leaves out a tenth of the rounds at each end, in which the machine stalled in one turn."""
    logs = sorted(math.log(own / base) for own, base in zip(times, alone))
    cut = (len(logs) + 5) // 10
    return math.exp(statistics.mean(logs[cut : len(logs) - cut]))


def cores_for(program: Program) -> list[int]:
    return sorted(os.sched_getaffinity(0))[: program.ranks + program.spare_cores]


def take_turn(run: Run, steps: int) -> Turn:
    with run.running():
        began = time.monotonic()
        times = run.work(steps)
        return Turn(time.monotonic() - began, times)


def size_of_turn(run: Run, program: Program) -> int:
    steps = max(program.first_turn // 4, 1)
    for _ in range(2):
        steps = max(round(steps * TURN_SECONDS / take_turn(run, steps).seconds), 1)
    return steps


def percentile(turns: list[Turn], percent: int) -> float:
    times = [seconds for turn in turns for seconds in turn.times]
    return statistics.quantiles(times, n=100, method="inclusive")[percent - 1]


def ratios_of_set(program: Program, turns: list[Turn], alone: list[Turn]) -> dict[str, float]:
    if program.run is ServerRun:
        return {f"p{p}": percentile(turns, p) / percentile(alone, p) for p in (99, 50)}
    return {"": ratio_of_turns([t.times[0] for t in turns], [t.times[0] for t in alone])}


def count_samples(run: Run, since: float, result: Result) -> None:
    traces = run.folder / "gprof-out"
    if not (processes := lab.processes_in(traces)):
        sys.exit("gpuprof left no trace")
    if lost := sum(row["dropped"] + row["damaged_bytes"] for row in processes):
        sys.exit(f"gpuprof lost {lost} events or bytes, so its figures do not count")
    samples, sampled_ns = lab.samples_in(traces, "--from", f"{since - run.began:.3f}s")
    result.samples += samples
    result.sampled_ns += sampled_ns


def run_set(
    program: Program, contenders: dict[str, lab.Contender], until: float, results: dict[str, Result]
) -> float:
    """Takes turns until that time, and returns how long the rest then took."""
    with contextlib.ExitStack() as stack:
        runs: dict[str, Run] = {}
        cores, names = cores_for(program), list(contenders)
        at_once = max(len(cores) // program.ranks, 1)
        for first in range(0, len(names), at_once):
            starting = names[first : first + at_once]
            for name in starting:
                run = program.run(contenders[name], cores)
                runs[name] = stack.enter_context(contextlib.closing(run))
            for name in starting:
                take_turn(runs[name], program.first_turn)
        steps = size_of_turn(runs[ALONE], program)
        for run in runs.values():
            take_turn(run, steps)

        since = time.monotonic()
        before = {name: (run.own_threads_ns(), run.trace_bytes()) for name, run in runs.items()}
        turns: dict[str, list[Turn]] = {name: [] for name in runs}
        while len(turns[ALONE]) < FEWEST_ROUNDS or time.monotonic() < until:
            for name in random.sample(list(runs), len(runs)):
                turns[name].append(take_turn(runs[name], steps))

        ended = time.monotonic()
        for name, run in runs.items():
            result = results[name]
            for what, ratio in ratios_of_set(program, turns[name], turns[ALONE]).items():
                result.ratios.setdefault(what, []).append(ratio)
            result.seconds += sum(turn.seconds for turn in turns[name])
            result.steps += steps * len(turns[name])
            result.steps_seconds += sum(sum(turn.times) for turn in turns[name])
            result.own_threads_ns += run.own_threads_ns() - before[name][0]
            result.trace_bytes += run.trace_bytes() - before[name][1]
            run.finish()
            if "LD_PRELOAD" in contenders[name].variables:
                count_samples(run, since, results[name])
        return time.monotonic() - ended


def measure(
    program: Program, contenders: dict[str, Optional[lab.Contender]], sets: int, seconds: float
) -> dict[str, Result]:
    present = {name: contender for name, contender in contenders.items() if contender}
    results = {name: Result() for name in present}
    deadline, ending = time.monotonic() + seconds, 0.0
    for left in range(sets, 0, -1):
        now = time.monotonic()
        ending = run_set(program, present, now + (deadline - now) / left - ending, results)
    return results
