"""Runs whole programs alone, under gpuprof and under other profilers, in alternating turns.

Prints the ratio of each time to the time alone, with a 95% interval. Exits with 1 if gpuprof lost
an event.
"""

import argparse
import shlex

from side_by_side.sheet import readable

from whole_programs import catalogue
from whole_programs.catalogue import PROGRAMS, TOOLS, Program
from whole_programs.measure import ALONE, Result, cores_for, interval, measure


def print_results(program: Program, results: dict[str, Result]) -> None:
    cores = len(cores_for(program))
    spare = "a spare core" if cores > program.ranks else "no spare core"
    alone = results.pop(ALONE)
    step = readable(1e9 * alone.steps_seconds / alone.steps, "ns")
    print(f"\n{program.title}, with {spare}: {step}")
    for name, result in results.items():
        line = f"  {name:<32}"
        for what, ratios in result.ratios.items():
            line += " {} {:.3f} ({:.3f} to {:.3f})".format(what, *interval(ratios))
        if result.samples:
            line += f"  {1e9 * result.samples / result.sampled_ns:5.0f} Hz"
            line += f"  own threads {result.own_threads_ns / 1e9 / result.seconds:.2%} of a core"
            line += f"  {readable(3600 * result.trace_bytes / result.seconds, 'bytes')} an hour"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench programs", description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument(
        "--tools",
        default="gpuprof,1000,nsys,perf",
        help=f"some of {','.join(TOOLS)} (default %(default)s)",
    )
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="'NAME=VALUE ...'",
        help="gpuprof with these variables too, which may name another build in LD_PRELOAD",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=300,
        help="for each program, starts included, if that leaves each set 3 rounds (default 300)",
    )
    parser.add_argument("--sets", type=int, default=5, help="of fresh processes (default 5)")
    options = parser.parse_args()
    tools = [name.strip() for name in options.tools.split(",") if name.strip()]
    for kind, names, known in (("program", options.programs, PROGRAMS), ("tool", tools, TOOLS)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"there is no {kind} {unknown[0]}; choose from {', '.join(known)}")
    if options.sets < 2:
        parser.error("an interval takes 2 sets at least")
    if any("=" not in word for text in options.also for word in shlex.split(text)):
        parser.error("--also takes variables, as in --also GPROF_SAMPLE_HZ=250")

    for name in options.programs or PROGRAMS:
        program = PROGRAMS[name]
        contenders = {TOOLS[tool][0]: TOOLS[tool][1](program) for tool in tools}
        for text in options.also:
            variables = dict(word.split("=", 1) for word in shlex.split(text))
            contenders[text] = catalogue.recorded(program, **variables)
        contenders[ALONE] = catalogue.alone(program)
        print_results(program, measure(program, contenders, options.sets, options.seconds))


main()
