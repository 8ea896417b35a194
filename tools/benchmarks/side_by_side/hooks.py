"""What one event costs the thread that causes it."""

from dataclasses import replace
from typing import Optional

from side_by_side.lab import (
    BUILD,
    PROGRAMS,
    PYTHON,
    WORK,
    Contender,
    Figures,
    medians,
    nsys,
    ours,
    waiting,
)
from side_by_side.sheet import Sheet, readable

SHORT_RUNS_A_RUN = 5  # Small differences take many short turns to tell from noise.
NO_SAMPLES = "-s none --cpuctxsw=none"
FLOOR = PROGRAMS / "libfloor.so"
# Without these, Open MPI refuses root, and spends most of a short run looking for a network.
ONE_RANK: dict[str, object] = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_ess_singleton_isolated": 1}
STANDINS: dict[str, object] = {"LD_LIBRARY_PATH": BUILD / "standin", "STANDIN_KERNEL_NS": 100}


def added(results: dict[str, Figures], name: str, key: str = "ns") -> float:
    return results[name][f"added_{key}"]


def print_costs(sheet: Sheet, results: dict[str, Figures]) -> Optional[float]:
    """Prints what each adds to the first, and returns nsys's."""
    sheet.row("alone", results["alone"]["ns"], "ns")
    for name in results:
        if name.startswith("gpuprof"):
            writer = readable(added(results, name, "other_threads_ns"), "ns")
            sheet.row(f"{name} adds", added(results, name), "ns", f"its own threads use {writer}")
    if "floor" in results:
        sheet.row("the floor adds", added(results, "floor"), "ns")
    theirs = added(results, "nsys") if "nsys" in results else None
    sheet.peer_row("nsys adds", theirs, added(results, "gpuprof"), "ns")
    return theirs


def print_size(sheet: Sheet, figures: Figures) -> None:
    stacks = figures["stack_bytes"] / figures["events"]
    note = f"of which stacks {stacks:.2f}; {figures['events']:,.0f} events, none dropped"
    sheet.row("trace, for each event", figures["trace_bytes"] / figures["events"], "bytes", note)


def nvtx(sheet: Sheet) -> None:
    for threads in (1, 2):
        sheet.title(f"NVTX push and pop, on {threads} thread{'s' * (threads - 1)}")
        rounds = sheet.events // threads
        command = [PROGRAMS / "ranges", rounds, threads]
        recorded = ours(command, {"nvtx": rounds * threads + 1})
        results = medians(
            {
                "alone": Contender(command),
                "floor": Contender(command, {"NVTX_INJECTION64_PATH": FLOOR}),
                "gpuprof": recorded,
                "gpuprof on one core": replace(recorded, one_core=True) if threads == 1 else None,
                "nsys": nsys(f"-t nvtx {NO_SAMPLES}", command),
            },
            sheet.runs,
        )
        theirs = print_costs(sheet, results)
        own = results["gpuprof"]
        print_size(sheet, own)
        sheet.target_against("nsys", theirs, added(results, "gpuprof"), 10)
        if threads == 1:
            sheet.target("150 ns on one core", added(results, "gpuprof on one core"), 150)
            sheet.target("4 bytes a range", own["trace_bytes"] / rounds, 4)


def launches(count: int, python_frames: int, paths: int = 32) -> list[object]:
    library = PROGRAMS / "liblaunches.so"
    return [PYTHON, WORK / "launches.py", library, count, python_frames, paths]


def with_empty_callbacks(command: list[object]) -> Contender:
    injection = {"CUDA_INJECTION64_PATH": PROGRAMS / "libempty_callbacks.so"}
    return Contender(command, STANDINS | injection)


def launch(sheet: Sheet) -> None:
    count = sheet.events // 2  # A call and a kernel each.
    for python_frames, most in ((0, 700), (30, 1500)):
        merged = f" and {python_frames} of Python" if python_frames else ""
        sheet.title(f"A kernel launch on the stand-ins, under 40 native frames{merged}")
        command = launches(count, python_frames)
        # The interpreter only drives the loop in the first.
        sources = {} if python_frames else {"GPROF_TRACE": "-python"}
        frame = "main (launches.py" if python_frames else "LaunchKernels"
        recorded = ours(command, {"api": count, "kernels": count}, frame, **STANDINS, **sources)
        few = count // 25
        unseen = launches(few, python_frames, paths=few)
        results = medians(
            {
                "alone": with_empty_callbacks(command),
                "gpuprof": recorded,
                "gpuprof on one core": replace(recorded, one_core=True),
                "gpuprof, if no stack repeats,": ours(unseen, {"api": few}, **STANDINS, **sources),
            },
            sheet.runs,
        )
        print_costs(sheet, results)
        print_size(sheet, results["gpuprof"])
        sheet.target(readable(most, "ns"), added(results, "gpuprof"), most)


def mpi(sheet: Sheet) -> None:
    sheet.title("MPI_Allreduce of one rank")
    command = [PROGRAMS / "allreduce", sheet.events]
    recorded = ours(command, {"mpi": sheet.events}, "main", **ONE_RANK)
    traced = nsys(f"-t mpi {NO_SAMPLES}", command)
    results = medians(
        {
            "alone": Contender(command, ONE_RANK),
            "floor": Contender(command, ONE_RANK | {"LD_PRELOAD": FLOOR}),
            "gpuprof": recorded,
            "gpuprof on one core": replace(recorded, one_core=True),
            "nsys": traced and replace(traced, variables=ONE_RANK),
        },
        sheet.runs,
    )
    theirs = print_costs(sheet, results)
    print_size(sheet, results["gpuprof"])
    sheet.target_against("nsys", theirs, added(results, "gpuprof"), 10)


def idle(sheet: Sheet) -> None:
    ranges = [PROGRAMS / "ranges", sheet.events, 1]
    calls = [PROGRAMS / "allreduce", sheet.events]
    kernels = launches(sheet.events // 25, 0)
    stopped, before, between = "after the last stop", "before a capture", "between captures"
    of_ranges = {
        "alone": Contender(ranges),
        stopped: ours([*ranges, 250], {"nvtx": 1}, GPROF_DURATION="100ms"),
        before: waiting(ranges),
        between: ours(ranges, {"nvtx": 1}, GPROF_CAPTURE="nvtx:first"),
    }
    of_calls = {
        "alone": Contender(calls, ONE_RANK),
        stopped: ours([*calls, 500], {}, **ONE_RANK, GPROF_DURATION="400ms"),
        before: waiting(calls, **ONE_RANK),
    }
    # After the stop CUPTI calls nobody, so a launch has no hook to time.
    of_kernels = {"alone": with_empty_callbacks(kernels), before: waiting(kernels, **STANDINS)}
    for name, contenders, hooks in (
        ("an NVTX push or pop", of_ranges, 2),
        ("an MPI call", of_calls, 1),
        ("a launch's entry or exit", of_kernels, 2),
    ):
        sheet.title(f"Not recording: {name}")
        results = medians(dict(contenders), SHORT_RUNS_A_RUN * sheet.runs)
        sheet.row("alone", results["alone"]["ns"] / hooks, "ns")
        costs = {when: added(results, when) / hooks for when in results if when != "alone"}
        for when, cost in costs.items():
            sheet.row(f"{when}, gpuprof adds", cost, "ns")
        for when, cost in costs.items():
            most = 5 if when == stopped else 25
            sheet.target(f"{most} ns {when}", cost, most)
