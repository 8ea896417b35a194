"""The SQLite export, read by the real `nsys stats` and compared with Nsight's own exports."""

import gzip
import json
import re
import sqlite3
import sys
from collections import Counter, defaultdict

import pytest
from e2e import odd_recordings
from e2e.replays import Replay, recordings_in
from e2e.table_exports import HOSTILE_NAMES, NAMED_FUNCTIONS, export, record_mixed_job, summed
from e2e.test_mpi_calls import launch, scenario
from e2e.test_replay import NSIGHT_COPIES, combined
from support import BUILD, GPUPROF, PROGRAMS, ROOT, STANDIN, gpuprof, info, record, report, run

NSYS = BUILD / "deps/nsys/nsys"
needs_nsys = pytest.mark.skipif(not NSYS.exists(), reason="Nsight Systems is not installed")

# Our report, and Nsight's with the columns of its count and its key.
STATS = {
    "kernels": ("cuda_gpu_kern_sum", "Instances", "Name"),
    "api": ("cuda_api_sum", "Num Calls", "Name"),
    "memcpy": ("cuda_gpu_mem_time_sum", "Count", "Operation"),
    "nvtx": ("nvtx_sum", "Instances", "Range"),
    "osrt": ("osrt_sum", "Num Calls", "Name"),
    "mpi": ("mpi_event_sum", "Instances", "Name"),
}
COPY_NAMES = {kind: name for name, kind in NSIGHT_COPIES.items()}


def database(traces, *arguments):
    return export(traces, "sqlite", "--merge", *arguments) / "all_trace.sqlite"


def query(path, sql):
    connection = sqlite3.connect(path)
    try:
        return connection.execute(sql).fetchall()
    finally:
        connection.close()


def nsys_stats(path, *reports):
    """The rows of each report. nsys exits with 0 when one fails, so its words are checked."""
    options = [
        "--report",
        ",".join(reports),
        "--format",
        "json:mem=B",
        "--output",
        path.parent / "r",
    ]
    result = run([NSYS, "stats", "--force-overwrite=true", *options, path], HOME=path.parent)
    said = result.stdout + result.stderr
    assert said.count("PROCESSED") == len(reports) and not re.search("ERROR|SKIPPED", said), said
    files = {name: path.parent / f"r_{name.replace(':', '_')}.json" for name in reports}
    return {name: json.loads(file.read_text(), strict=False) for name, file in files.items()}


def nsight_key(row):
    if "kind" in row:
        return COPY_NAMES[row["kind"]]
    return f"{row['domain']}:{row['name']}" if "domain" in row else row["name"]


def assert_nsys_agrees(traces, *names, window=(), also=()):
    """Compares these reports row by row, and returns Nsight's tables, with those in `also`."""
    wanted = [STATS[name][0] for name in names]
    projects = {"nvtx", "kernels"} <= set(names)
    wanted += ["cuda_gpu_mem_size_sum"] * ("memcpy" in names) + ["nvtx_gpu_proj_sum"] * projects
    tables = nsys_stats(database(traces, *window), *wanted, *also)
    for name in names:
        title, count, key = STATS[name]
        rows = report(traces, name, "--raw-names", *window)
        ours, theirs = defaultdict(list), defaultdict(list)
        for row in rows:
            ours[nsight_key(row)].append(row)
        columns = {"count": count, "total_ns": "Total Time (ns)"}
        columns |= {"min_ns": "Min (ns)", "max_ns": "Max (ns)"}
        for row in tables[title]:
            theirs[row[key]].append({our: int(row[their]) for our, their in columns.items()})
        assert ours, f"there is no row of {name} to compare"
        assert {k: combined(v) for k, v in theirs.items()} == {
            k: combined(v) for k, v in ours.items()
        }
        if name == "memcpy":
            sizes = {r["Operation"]: int(r["Total (B)"]) for r in tables["cuda_gpu_mem_size_sum"]}
            assert sizes == summed(rows, nsight_key, "bytes")
        if name == "nvtx" and projects:
            spans = [(r["Range"], int(r["Total Proj Time (ns)"])) for r in tables[wanted[-1]]]
            assert summed(spans, lambda span: span[0], 1) == summed(rows, nsight_key, "gpu_span_ns")
    return tables


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return record_mixed_job(tmp_path_factory.mktemp("job") / "traces")


@needs_nsys
@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_nsys_stats_equals_the_summary_of_a_replay(replay, path):
    replayed = replay(path)
    assert_nsys_agrees(replayed.traces, *(name for name, rows in replayed.rows.items() if rows))


@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_a_replay_gives_back_nsight_s_own_columns_and_values(replay, path, tmp_path):
    ours, theirs = database(replay(path).traces), tmp_path / "original.sqlite"
    theirs.write_bytes(gzip.decompress(path.read_bytes()))

    def columns(file):
        found = defaultdict(list)
        listing = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        for table, column in query(file, listing):
            found[table].append(column)
        return found

    our_columns, their_columns = columns(ours), columns(theirs)
    shared = our_columns.keys() & their_columns.keys()
    for table in shared:
        assert set(their_columns[table]) <= set(our_columns[table]), table
        if table.startswith("ENUM_"):
            everything = f"SELECT * FROM {table}"
            assert set(query(ours, everything)) <= set(query(theirs, everything))

    common = "end - start, deviceId, streamId"
    selections = {
        "KERNEL": "(SELECT value FROM StringIds WHERE id = shortName), registersPerThread, gridX,"
        " gridY, gridZ, blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory",
        "MEMCPY": "bytes, copyKind, srcKind, dstKind",
        "MEMSET": "bytes, memKind",
    }
    assert "CUPTI_ACTIVITY_KIND_KERNEL" in shared
    for kind, own in selections.items():
        if (table := f"CUPTI_ACTIVITY_KIND_{kind}") in shared:
            sql = f"SELECT {common}, {own} FROM {table}"
            assert Counter(query(ours, sql)) == Counter(query(theirs, sql))


@needs_nsys
def test_nsys_stats_equals_the_summary_of_odd_events(tmp_path):
    traces = Replay(odd_recordings.write_nsight(tmp_path), tmp_path).traces
    # Apart, to leave out the projection: here calls on two threads claim to launch one kernel.
    assert_nsys_agrees(traces, "kernels", "api", "memcpy")
    assert_nsys_agrees(traces, "nvtx")
    open_ranges = query(database(traces), "SELECT text FROM NVTX_EVENTS WHERE neverEnded")
    assert sorted(open_ranges) == [("never closed",), ("never ended",)]


@needs_nsys
def test_nsight_s_other_reports_run_and_repeat_no_row(job):
    others = ["cuda_gpu_trace", "cuda_api_trace", "cuda_kern_exec_trace", "cuda_gpu_kern_sum:base"]
    tables = assert_nsys_agrees(job, "kernels", "api", "memcpy", also=others)
    kernels, copies, calls = (
        sum(row["count"] for row in report(job, name)) for name in ("kernels", "memcpy", "api")
    )
    assert [len(tables[name]) for name in others[:3]] == [kernels + copies, calls, kernels]
    assert "Scale" in {row["Name"] for row in tables["cuda_gpu_kern_sum:base"]}


@needs_nsys
def test_a_real_nvtx_program_with_awkward_names(out):
    program = PROGRAMS / "nvtx_scenarios"
    scenarios = ["cpp", "awkward-names", "pytorch-names", "threads 3 500"]
    record(out, ["sh", "-c", "; ".join(f"{program} {name}" for name in scenarios)])
    assert_nsys_agrees(out, "nvtx")
    attributes = "SELECT color, coalesce(int64Value, uint64Value) FROM NVTX_EVENTS"
    assert query(database(out), f"{attributes} WHERE text = 'scope'") == [(0xFFFF0000, 42)]


@needs_nsys
def test_a_window_cuts_ranges_as_in_the_summary(out):
    record(out, [PROGRAMS / "nvtx_scenarios", "timed"])
    assert_nsys_agrees(out, "nvtx", window=["--from", "250ms", "--to", "450ms"])


@needs_nsys
def test_os_calls_and_their_stacks(out):
    record(out, [PROGRAMS / "wait_scenarios", "every-way"], GPROF_TRACE="+osrt")
    assert_nsys_agrees(out, "osrt")
    callers = """SELECT name.value FROM OSRT_API
        JOIN OSRT_CALLCHAINS frame ON frame.id = callchainId
        JOIN StringIds name ON name.id = nameId JOIN StringIds caller ON caller.id = symbol
        WHERE stackDepth = 1 AND caller.value LIKE '%WaitsInEveryWay'"""
    assert {("usleep",), ("poll",)} <= set(query(database(out), callers))


@needs_nsys
@pytest.mark.parametrize("name", ["messages", "collectives"])
def test_mpi_calls(out, name):
    launch("mpich", 2 if name == "messages" else 3, out, scenario("mpich", name))
    path, rows = database(out), report(out, "mpi")
    tables = nsys_stats(path, "mpi_event_sum", "mpi_event_trace", "mpi_msg_size_sum")
    named = "JOIN StringIds ON id = textId"
    calls = query(path, f"SELECT value, polls, inCallsNs FROM GPUPROF_MPI_POLLS {named}")
    for row in tables["mpi_event_sum"]:
        calls.append((row["Name"], int(row["Instances"]), int(row["Total Time (ns)"])))
    sizes = query(path, f"SELECT value, size FROM GPUPROF_MPI_TRANSFERS {named} WHERE size")
    rows = [row | {"total_ns": row["total_ns"] - row["between_polls_ns"]} for row in rows]
    for found, index, column in [(calls, 1, "count"), (calls, 2, "total_ns"), (sizes, 1, "bytes")]:
        assert summed(found, lambda row: row[0], index) == summed(rows, nsight_key, column)

    assert {int(row["Rank"]) for row in tables["mpi_event_trace"]} == {r["rank"] for r in info(out)}
    volumes = {r["Name"]: int(r["Total Message Volume"] or 0) for r in tables["mpi_msg_size_sum"]}
    for call in ["MPI_Send", "MPI_Recv"] if name == "messages" else ["MPI_Allreduce", "MPI_Bcast"]:
        assert volumes[call] == summed(rows, nsight_key, "bytes")[call]


@needs_nsys
def test_processes_with_one_pid_stay_apart(out):
    domain = "import nvtx, os, sys\nwith nvtx.annotate('r', domain=sys.argv[1]): pass\n"
    again = "os.execv(sys.argv[2], sys.argv[2:])"
    second = [sys.executable, "-c", domain + again, "second", PROGRAMS / "cuda_scenarios", "phases"]
    record(out, [sys.executable, "-c", domain + again, "first", *second], LD_LIBRARY_PATH=STANDIN)
    assert_nsys_agrees(out, "nvtx", "kernels")
    pid, *others = (row["pid"] for row in info(out))
    assert others == [pid, pid]
    pids = "SELECT pid, realPid, ended FROM PROCESSES JOIN GPUPROF_PROCESSES USING (globalPid)"
    assert query(database(out), pids) == [
        (pid, pid, "exec"),
        (5_000_000, pid, "exec"),
        (5_000_001, pid, "exit"),
    ]


KERNEL_TIMES = """SELECT name.value AS kernel, count(*), sum(end - start) AS total_ns
    FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds name ON name.id = demangledName
    GROUP BY kernel ORDER BY total_ns DESC"""
SELF_TIMES = """SELECT rank, name.value AS function, sum(sampledNs) FROM COMPOSITE_EVENTS sample
    JOIN SAMPLING_CALLCHAINS frame ON frame.id = sample.id AND stackDepth = 0
    JOIN StringIds name ON name.id = frame.symbol
    JOIN GPUPROF_PROCESSES ON globalPid >> 24 = globalTid >> 24 GROUP BY rank, function"""


def test_queries_and_the_example_in_the_docs_equal_the_reports(job):
    path = database(job)
    page = (ROOT / "docs/reference/exports.md").read_text()
    (example,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    queries = KERNEL_TIMES, example, SELF_TIMES, "SELECT text FROM DIAGNOSTIC_EVENT"
    kernels, sites, functions, warnings = (query(path, sql) for sql in queries)
    assert kernels == [(r["name"], r["count"], r["total_ns"]) for r in report(job, "kernels")]

    launches = [row for row in report(job, "launches") if not row["name"].startswith("Mem")]
    assert len(sites) > 1
    assert {f"{f} ({file.split('/')[-1]}:{line})": ns for f, file, line, ns in sites} == summed(
        launches, lambda row: row["site"], "total_ns"
    )

    cpu = summed(report(job, "cpu", "--by=rank"), lambda r: (r["rank"], r["name"]), "self_ns")
    unsampled = """SELECT rank, '[kernel or unsampled]', unsampledNs FROM GPUPROF_UNSAMPLED
        JOIN GPUPROF_PROCESSES ON globalPid >> 24 = globalTid >> 24"""
    assert summed(functions + query(path, unsampled), lambda row: row[:2], 2) == cpu

    assert any("rank 3" in text for (text,) in warnings)
    assert all(text in gpuprof("summary", job).stderr for (text,) in warnings)


def test_each_rank_has_a_sound_file_with_its_own_processes(job):
    folder = export(job, "sqlite")
    for rank in range(3):
        path = folder / f"rank{rank}_trace.sqlite"
        assert query(path, "PRAGMA integrity_check") == [("ok",)]
        assert set(query(path, "SELECT realPid FROM GPUPROF_PROCESSES")) == {
            (row["pid"],) for row in info(job, "--rank", rank)
        }
    path = folder / "rank1_trace.sqlite"
    assert ("uploads",) in query(path, "SELECT streamName FROM TARGET_INFO_CUDA_STREAM")
    peers = "SELECT srcDeviceId, dstDeviceId, bytes FROM CUPTI_ACTIVITY_KIND_MEMCPY"
    assert query(path, f"{peers} WHERE dstDeviceId NOT NULL") == [(0, 1, 600)]
    age = "SELECT strftime('%s') - strftime('%s', utcTime) FROM TARGET_INFO_SESSION_START_TIME"
    assert 0 <= query(path, age)[0][0] < 3600


def test_allocations_equal_the_memory_report(job):
    path, rows = database(job), report(job, "memory")
    blocks = query(path, "SELECT location, bytes, bytes * neverEnded FROM GPUPROF_ALLOCATIONS")
    for index, column in [(1, "allocated_bytes"), (2, "live_bytes")]:
        assert summed(blocks, lambda b: b[0], index) == summed(
            rows, lambda r: r["location"], column
        )
    balance = "SELECT sum(bytes * (1 - 2 * memoryOperationType)) FROM CUDA_GPU_MEMORY_USAGE_EVENTS"
    assert query(path, balance) == [(sum(row["live_bytes"] for row in rows),)]


def test_pytorch_s_operators_equal_the_ops_report(out):
    script = "import torch\nfor _ in range(3): torch.ones(8, 8) @ torch.ones(8, 8)"
    record(out, [sys.executable, "-c", script], GPROF_TRACE="torch,python")
    sql = """SELECT value, count(*), sum(end - start) FROM GPUPROF_OPERATORS
        JOIN StringIds ON id = nameId GROUP BY value"""
    found = set(query(database(out), sql))
    assert found == {(r["name"], r["count"], r["total_ns"]) for r in report(out, "ops")}
    assert ("aten::mm", 3) in {row[:2] for row in found}


def test_frames_have_their_names_modules_and_lines(out, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(NAMED_FUNCTIONS)
    record(out, [sys.executable, script, *HOSTILE_NAMES])
    sql = """SELECT DISTINCT name.value, module.value, sourceLine FROM SAMPLING_CALLCHAINS
        JOIN StringIds name ON name.id = symbol JOIN StringIds module ON module.id = module"""
    frames = set(query(database(out), sql))
    assert {(f"{name} (job.py)", str(script), 4) for name in HOSTILE_NAMES} <= frames
    assert any(name == "__libc_start_main" and "libc.so" in module for name, module, _ in frames)


def test_a_failed_export_leaves_the_old_file(job, tmp_path):
    (tmp_path / "all_trace.sqlite").write_text("earlier")
    command = [GPUPROF, "convert", job, "-o", tmp_path, "--merge", "--format", "sqlite"]
    result = run(["prlimit", "--fsize=100000", *command], status=1)
    assert re.search(r"cannot write .*all_trace.sqlite: File too large\n$", result.stderr)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
