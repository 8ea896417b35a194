"""Both timeline formats, as the real Perfetto UI shows them."""

import csv
import json
import re
import shutil
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from e2e import planned_recording as plan
from e2e.browser import chromium
from e2e.perfetto_ui import perfetto
from e2e.replays import REPLAY
from e2e.test_ranks import launcher
from support import LIBRARY, PROGRAMS, RECORDINGS, STANDIN, gpuprof, record, run

US = 1000
BOTH = ["--merge", "--format", "chrome,perfetto"]
formats = pytest.fixture(scope="module", params=["all_trace.json", "all_trace.pftrace"])


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as opened:
        yield opened


@pytest.fixture(scope="module")
def planned_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planned")
    command = [REPLAY, plan.write(folder / "plan.json")]
    record(folder / "traces", command, GPROF_CLOCK="system", GPROF_TRACE="cuda,nvtx")
    gpuprof("convert", folder / "traces", "-o", folder, *BOTH)
    return folder


@formats
def planned(request, browser, planned_files):
    with perfetto(browser, planned_files / request.param) as ui:
        yield ui


@pytest.fixture(scope="module")
def job_files(tmp_path_factory):
    """Two real MPI ranks with every source on, each of which goes on to run other programs."""
    if not shutil.which("mpirun.mpich"):
        pytest.skip("mpirun.mpich is not installed")
    folder = tmp_path_factory.mktemp("job")
    programs = ["mpi_scenarios_mpich messages", "cuda_scenarios copies", "cuda_scenarios graph"]
    programs += ["nvtx_scenarios awkward-names", "cpu_scenarios burn 100"]
    start = launcher(
        "mpich",
        2,
        LD_PRELOAD=LIBRARY,
        LD_LIBRARY_PATH=STANDIN,
        GPROF_OUTPUT=folder / "traces",
        GPROF_TRACE="+memory",
        STANDIN_LOG=folder / "truth",
    )
    run([*start, "sh", "-c", " && ".join(f"{PROGRAMS}/{program}" for program in programs)])
    gpuprof("convert", folder / "traces", "-o", folder, *BOTH, "--gzip")
    return folder


@formats
def job(request, browser, job_files):
    with perfetto(browser, job_files / f"{request.param}.gz") as ui:
        yield ui


def origin(ui):
    return ui.query("select ts from slice where name = 'ProfilerStep#1'")[0][0]


def planned_slices(ui, category):
    """(track, name, start, end), in the plan's times."""
    zero = origin(ui)
    return sorted(
        (track, name, (start - zero) / US, (start + duration - zero) / US)
        for _, track, own, name, start, duration in ui.slices()
        if own == category
    )


def assert_nested(slices):
    """Perfetto does not report slices that overlap without nesting."""
    open_ends = defaultdict(list)
    for *track, _, name, start, duration in sorted(slices, key=lambda s: (s[4], -s[5])):
        assert duration >= 0, f"{name} never ends"
        ends = open_ends[tuple(track)]
        while ends and ends[-1] <= start:
            ends.pop()
        assert not ends or start + duration <= ends[-1], f"{name} sticks out on {track}"
        ends.append(start + duration)


def test_every_slice_has_its_planned_time(planned):
    assert planned.problems() == []
    assert [row[1:] for row in planned_slices(planned, "user_annotation")] == sorted(plan.RANGES)
    assert [row[1:] for row in planned_slices(planned, "cuda_runtime")] == sorted(
        (plan.launch_of(name), at, at + plan.LAUNCH_TIME) for at, _, name, *_ in plan.WORK
    )
    work = planned_slices(planned, "kernel") + planned_slices(planned, "gpu_memcpy")
    assert sorted(work) == sorted(
        (f"stream {stream}" + " lane 2" * (name == "beside gemm"), name, start, end)
        for _, stream, name, start, end in plan.WORK
    )
    assert_nested(planned.slices())


def test_ranges_lie_over_the_work_that_they_launched(planned):
    assert planned_slices(planned, "gpu_user_annotation") == [
        ("stream 13 ranges", "Profiler step #1", 50, 90),
        ("stream 13 ranges", "forward", 50, 90),
        ("stream 20 ranges", "Profiler step #1", 130, 240),
        ("stream 7 ranges", "Profiler step #1", 20, 230),
        ("stream 7 ranges", "Profiler step #2", 300, 450),
        ("stream 7 ranges", "forward", 20, 150),
        ("stream 7 ranges", "forward", 300, 450),
        ("stream 7 ranges", "layer", 20, 150),
    ]
    depths = planned.query(
        "select distinct name, depth from slice where category = 'gpu_user_annotation'"
        " and name in ('forward', 'layer') order by depth"
    )
    assert depths == [("forward", 1), ("layer", 2)]


def test_an_arrow_leads_from_each_launch_to_its_work(planned):
    zero = origin(planned)
    assert planned.flows() == sorted(
        (
            ("cuda_runtime", plan.launch_of(name), zero + launch * US),
            (plan.category_of(name), name, zero + start * US),
        )
        for launch, _, name, start, _ in plan.WORK
    )


def test_queue_counters_have_the_planned_points(planned):
    zero = origin(planned)
    assert {
        name: [((time - zero) / US, depth) for time, depth in points]
        for name, points in planned.counters()
    } == {
        "queue: stream 7": [
            *[(10, 1), (20, 0), (25, 1), (110, 2), (125, 1), (150, 0)],
            *[(210, 1), (220, 2), (300, 1), (410, 0)],
        ],
        "queue: stream 13": [(40, 1), (50, 0)],
        "queue: stream 20": [(100, 1), (130, 0)],
    }


def test_streams_are_in_order_and_under_their_ranges(planned):
    (tracks,) = (tracks for name, tracks in planned.groups() if " GPU 0" in name)
    streams = [re.sub(r" \d{8}$", "", name) for name in tracks if name.startswith("stream")]
    assert streams == [
        *("stream 7 ranges", "stream 7", "stream 7 lane 2"),
        *("stream 13 ranges", "stream 13", "stream 20 ranges", "stream 20"),
    ]


def test_a_job_has_the_work_and_the_arrows_that_really_were(job, job_files):
    assert job.problems() == []
    slices = job.slices()
    assert_nested(slices)
    truth = [json.loads(line) for line in (job_files / "truth").read_text().splitlines()]
    categories = {"kernel": "kernel", "memcpy": "gpu_memcpy", "memset": "gpu_memset"}
    work = Counter(categories[e["event"]] for e in truth if e["event"] in categories)
    assert Counter(row[2] for row in slices if row[2] in work) == work
    assert {"cpu_sample", "mpi"} <= {row[2] for row in slices}

    arrows = Counter((start[0], end[0]) for start, end in job.flows())
    messages = 57 + 2  # What `messages` sends from rank 0, and from rank 1.
    assert arrows == {("mpi", "mpi"): messages} | {("cuda_runtime", c): n for c, n in work.items()}


def test_a_job_has_its_memory_counters(job):
    peaks = Counter(
        (name, max(value for _, value in points))
        for name, points in job.counters()
        if name.startswith("memory")
    )
    # On each rank, `copies` takes 4000 bytes in three places, and `graph` 64 in one.
    assert peaks == {
        ("memory: GPU 0", 4000): 2,
        ("memory: GPU 1", 4000): 2,
        ("memory: host pinned", 4000): 2,
        ("memory: GPU 0", 64): 2,
    }


def test_processes_are_named_and_in_order_with_their_gpus(job):
    groups = job.groups()
    pattern = r"rank (\d) (?:(GPU \d) \(Stand-in.*\) of )?(\w+) \(pid \d+ on "
    shown = [re.match(pattern, name).groups("") for name, _ in groups]
    shown = [(rank, gpu) for rank, gpu, program in shown if program == "cuda_scenarios"]
    expected = [(rank, gpu) for rank in "01" for gpu in ("", "GPU 0", "GPU 1", "", "GPU 0")]
    if job.query("select 1 from process where name glob 'rank *'"):
        # Perfetto ignores JSON's order of processes, and puts the busiest first.
        shown, expected = sorted(shown), sorted(expected)
    assert shown == expected
    assert sum("(uploads)" in track for _, tracks in groups for track in tracks) == 2


def test_awkward_names_and_arguments_arrive(job):
    names = {row[3] for row in job.slices() if row[2] == "user_annotation"}
    assert {'quote" back\\slash', "bad \ufffd\ufffd", "</script>"} <= names
    assert names & {"new\nline", "new\\u000aline"}  # Perfetto leaves JSON's \u escapes as they are.
    sizes = job.query(
        "select distinct int_value from slice join args using (arg_set_id)"
        " where category = 'gpu_memcpy' and key in ('args.bytes', 'debug.bytes') order by 1"
    )
    assert sizes == [(500,), (600,), (1000,), (2000,), (3000,)]


def test_names_survive_when_the_table_of_them_starts_afresh(browser, out):
    record(out, [PROGRAMS / "nvtx_scenarios", "distinct-names", 130_000], GPROF_TRACE="nvtx")
    gpuprof("convert", out, "--format", "perfetto")
    assert (out / "rank0_trace.pftrace").read_bytes().count(b"user_annotation") > 1
    with perfetto(browser, out / "rank0_trace.pftrace") as ui:
        assert ui.problems() == []
        assert ui.query(
            "select count(*) from (select name, category, row_number() over (order by ts) n"
            " from slice) where name = 'name ' || n || ' of many, all of them different'"
            " and category = 'user_annotation'"
        ) == [(130_000,)]


def test_projected_ranges_last_as_long_as_nsight_says(replay):
    """In this recording each range launches work on one stream."""
    name = "cupy_power_iteration"
    table = RECORDINGS / f"expected/{name}/nvtx_gpu_proj_sum.csv"
    if not table.exists():
        pytest.skip(f"no recordings in {RECORDINGS}")
    totals = defaultdict(Decimal)
    for event in replay(RECORDINGS / f"nsys/{name}.sqlite.gz").events():
        if event.get("cat") == "gpu_user_annotation":
            totals[f"{event.get('args', {}).get('domain', '')}:{event['name']}"] += event["dur"]
    assert {key: total * US for key, total in totals.items()} == {
        row["Range"]: int(row["Total Proj Time (ns)"])
        for row in csv.DictReader(table.read_text().splitlines())
    }
