"""Other tools' files as an input: what is taken, how they make a job, and what goes wrong."""

import ctypes
import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from e2e import odd_recordings
from e2e.foreign_files import EPOCH, launch, span, step, text_of, totals, write
from e2e.test_scale import assert_same, generate, needs_mpi
from support import gpuprof, info, report, warnings

pytestmark = pytest.mark.quick

THREE_STEPS = step() + step(200, 2) + step(400, 3)
GEMMS = {"gemm": (3, 90_000)}


def zstd(content):
    room = ctypes.create_string_buffer(len(content) + 1000)
    sizes = ctypes.c_size_t(len(room)), ctypes.c_size_t(len(content))
    return room[: ctypes.CDLL("libzstd.so.1").ZSTD_compress(room, sizes[0], content, sizes[1], 1)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd], ids=["plain", "gzip", "zstd"])
def test_a_file_is_known_by_its_content(tmp_path, pack):
    database = odd_recordings.write_nsight(tmp_path).read_bytes()
    for name, content, kernels in [
        ("torch", text_of(THREE_STEPS).encode(), GEMMS),
        ("nsight", database, {"step(int)": (3, 407)}),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "data.bin").write_bytes(pack(content))
        (tmp_path / name / "config.json").write_text('{"lr": 0.1}')
        assert totals(tmp_path / name, "kernels") == kernels
        assert "skipped" not in warnings(tmp_path / name)


def test_keys_may_come_in_any_order_and_layout(tmp_path):
    document = json.loads(text_of(THREE_STEPS, distributedInfo={"rank": 5}))
    for options in ({"sort_keys": True, "indent": 4}, {"separators": (",", ":")}):
        turned = dict(reversed(document.items()))
        (tmp_path / "t").write_text(
            "\ufeff// saved\n" + json.dumps(turned, **options).replace("\n", "\r\n")
        )
        assert totals(tmp_path / "t", "kernels") == GEMMS
        assert [row["rank"] for row in info(tmp_path / "t")] == [5]


def test_without_source_lines_the_site_is_the_innermost_range_or_operator(tmp_path):
    path = write(tmp_path / "t", step() + launch("bare", 50, 60, 5, 2))
    assert {r["name"]: r["site"] for r in report(path, "launches")} == {
        "gemm": "aten::mm",
        "bare": "ProfilerStep",
    }


def test_a_backward_kernel_has_the_line_of_its_forward_operator(tmp_path):
    events = [
        span("cpu_op", "MmBackward0", 200, 50, tid=8, Sequence_number=4, Fwd_thread_id=1),
        *launch("gradient", 210, 220, 5, 2, tid=8),
        span("python_function", "model.py(12): forward", 0, 100),
        span("python_function", "torch/nn/functional.py(99): linear", 5, 50),
        span("cpu_op", "aten::mm", 10, 20, Sequence_number=4, Fwd_thread_id=0),
        *launch("gemm", 12, 20, 5, 1),
    ]
    rows = report(write(tmp_path / "t", events), "launches")
    assert [row["site"] for row in rows] == ["forward (model.py:12)"] * 2


def test_what_is_left_out_and_why_a_report_is_empty_are_said(tmp_path):
    path = write(tmp_path / "t", [*step(), span("overhead", "Lazy Function Loading", 0, 5)])
    result = gpuprof("summary", path, "--report", "memory,cpu")
    assert '"overhead" events' in result.stderr
    assert "use profile_memory=True" in result.stderr
    assert result.stdout.endswith("No rows.\n")


def test_a_graph_without_its_kernels_is_gpu_time(tmp_path):
    main, process = odd_recordings.MAIN, odd_recordings.FIRST
    tables = {
        "StringIds(id, value)": [(1, "cudaGraphLaunch_v10000"), (2, "cudaMalloc_v3020")],
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (10, 20, main, 2, 1),
            (1, 5, main, 1, 2),
        ],
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE(start, end, streamId, correlationId, globalPid)": [
            (30, 930, 7, 2, process)
        ],
        "CUDA_GPU_MEMORY_USAGE_EVENTS(start, globalPid, address, bytes, memKind,"
        " memoryOperationType, correlationId)": [(3, process, 64, 4096, 2, 0, 1)],
        "GPU_METRICS(timestamp, value)": [(1, 2)],
    }
    path = odd_recordings.write_nsight(tmp_path, tables)
    assert totals(path, "kernels") == {"[graph]": (1, 900)}
    assert [row["peak_bytes"] for row in report(path, "memory")][:1] == [4096]
    assert "GPU_METRICS" in warnings(path)
    assert "not reported" not in warnings(path)


def test_a_stream_s_wait_for_an_event_is_followed(tmp_path):
    wait = {"wait_on_stream": 9, "wait_on_cuda_event_record_corr_id": 2, "correlation": 3}
    events = [
        *launch("first", 0, 10, 500, 1),
        span("cuda_runtime", "cudaLaunchKernel", 20, 2, correlation=4),
        span("kernel", "second", 512, 5, 0, 11, correlation=4, stream=11),
        span("cuda_sync", "Stream Wait Event", 15, 1, 0, 11) | {"args": wait | {"stream": 11}},
    ]
    gpuprof("convert", write(tmp_path / "t", events), "--format", "sqlite", "-o", tmp_path)
    with closing(sqlite3.connect(tmp_path / "rank0_trace.sqlite")) as database:
        query = "SELECT streamId, awaitedStreamId, awaitedCorrelationId FROM GPUPROF_DEPENDENCIES"
        assert database.execute(query).fetchall() == [(11, 9, 1)]


def all_reduces(rank, numbers, skew=0, late=1, **args):
    """Rank `late` comes 300 us late to each. The steps differ in length, as real ones do."""
    events = []
    for n in numbers:
        end = 5000 * n + 170 * (n * n % 7) + skew
        start = end - (100 if rank == late else 400)
        name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
        events += launch(name, start - 10, start, end - start, n, 100 + rank, **args)
    return events


def caused(folder):
    return {row["rank"]: row["caused_wait_ns"] for row in report(folder, "ranks")}


def test_ranks_come_from_the_content_before_the_name_and_their_clocks_are_aligned(tmp_path):
    for rank, skew in enumerate([0, 3_600_000_000, -2500]):
        stated = {"rank": rank, "world_size": 3}
        write(
            tmp_path / f"rank{2 - rank}.json",
            all_reduces(rank, range(1, 9), skew),
            distributedInfo=stated,
        )
    assert caused(tmp_path) == {0: 0, 1: 2 * 8 * 300_000, 2: 0}
    assert "inferred from their order" in warnings(tmp_path)


def test_the_path_and_whatif_follow_an_imported_collective_to_its_late_rank(tmp_path):
    for rank, took in enumerate([100, 700]):
        events = []
        for n in range(8):
            events += launch("gemm", 10 * n - 90, 1000 * n, took, 2 * n + 1, 100 + rank)
            name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
            events += launch(name, 10 * n - 85, 1000 * n + took, 1000 - took, 2 * n + 2, 100 + rank)
        write(tmp_path / f"rank{rank}.json", events, host_name="a")
    path = report(tmp_path, "path", "--by", "rank")
    assert {row["rank"]: row["total_ns"] for row in path if row["name"] == "gemm"} == {1: 5_600_000}
    assert sum(row["total_ns"] for row in path if row["kind"] == "comm") == 8 * 300_000
    for rank, least, most in [(0, 0, 0), (1, 2_700_000, 2_800_000)]:
        change = "--scale", "gemm=0.5", "--on-rank", rank, "--format", "json"
        assert least <= json.loads(gpuprof("whatif", tmp_path, *change).stdout)["saving_ns"] <= most


def test_a_straggler_is_found_through_the_threads_of_gloo(tmp_path):
    for rank, loads in enumerate([100, 700]):
        events, pid = [], 100 + rank
        for start in range(0, 8000, 1000):
            events += [
                span("user_annotation", "load", start, loads, pid, pid),
                span("cpu_op", "c10d::allreduce_", start + loads, 10, pid, pid),
                span("user_annotation", "gloo:all_reduce", start + loads + 20, 780 - loads, pid, 9),
                span("cpu_op", "aten::add_", start + 810, 190, pid, pid),
            ]
        stated = {"rank": rank, "world_size": 2}
        write(tmp_path / f"rank{rank}.json", events, host_name="a", distributedInfo=stated)
    first = report(tmp_path, "advice")[0]
    assert (first["rule"], first["site"]) == ("straggler", "[in load]")
    assert first["saving_ns"] == pytest.approx(8 * 600_000, rel=0.01)


@pytest.mark.parametrize("names", [("a_rank_0.json", "a_rank_1.json"), ("p9.json", "p10.json")])
def test_ranks_come_from_the_names_otherwise(tmp_path, names):
    for rank, name in enumerate(names):
        write(tmp_path / name, all_reduces(rank, range(1, 5)))
    assert caused(tmp_path) == {0: 0, 1: 4 * 300_000}


def test_ranks_that_began_at_different_collectives_are_matched_by_time(tmp_path):
    write(tmp_path / "rank0.json", all_reduces(0, range(1, 9)), host_name="a")
    write(tmp_path / "rank1.json", all_reduces(1, range(2, 10)), host_name="a")
    assert caused(tmp_path) == {0: 0, 1: 7 * 300_000}
    assert "2 of 9 collectives are not in the traces of all" in warnings(tmp_path)


def test_metadata_tells_groups_apart_and_numbers_their_collectives(tmp_path):
    for rank in range(4):
        group = {"Process_Group_Name": str(rank // 2), "Group_size": 2, "dtype": "BFloat16"}
        group |= {"Collective_name": "allreduce", "In_msg_nelems": 50}
        events = [e for n in (1, 2) for e in all_reduces(rank, [n], Seq=n, **group)]
        write(tmp_path / f"rank{rank}.json", events, host_name="a")
    assert caused(tmp_path) == {0: 0, 1: 2 * 300_000, 2: 0, 3: 0}
    (row,) = report(tmp_path, "mpi")
    assert (row["name"], row["bytes"], row["inferred_wait_ns"]) == ("ncclAllReduce", 800, 0)


def test_the_windows_of_a_rank_are_one_run_and_a_rerun_is_another(tmp_path):
    hour = 3_600_000_000
    for rank in (0, 1):
        for name, start, first in ("a", 0, 1), ("b", hour, 4):
            events = all_reduces(rank, range(first, first + 3), start)
            write(tmp_path / f"{name}_rank{rank}.json", events)
    assert caused(tmp_path) == {0: 0, 1: 6 * 300_000}
    assert all(row["idle_ns"] < 100_000_000 for row in report(tmp_path, "gpu"))
    for rank in (0, 1):  # It has the same pids, as in a container.
        write(tmp_path / f"c_rank{rank}.json", all_reduces(rank, [1], 2 * hour))
    assert len({row["run"] for row in info(tmp_path)}) == 2
    assert caused(tmp_path) == {0: 0, 1: 300_000}


@needs_mpi
def test_gpuprof_mpi_reads_them_alike(tmp_path):
    for rank in range(3):
        write(tmp_path / f"rank{rank}.json", all_reduces(rank, range(1, 5), 700 * rank))
    assert_same(2, "summary", tmp_path)


def test_diff_compares_any_two_kinds(tmp_path):
    before = write(tmp_path / "before.json", step(kernel=30))
    gpuprof("import", write(tmp_path / "after.json", step(kernel=60)), "-o", tmp_path / "after")
    gpuprof("convert", tmp_path / "after", "--format", "sqlite", "-o", tmp_path / "sqlite")
    for after in ("after.json", "after", "sqlite"):
        result = gpuprof(
            "diff", before, tmp_path / after, "--report", "kernels", "--format", "json"
        )
        (row,) = json.loads(result.stdout)
        assert {30_000, 60_000} <= set(row.values())


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"C:\Users\new\x", r"C:\Users\new\x"),
        (b"ends in \\", "ends in \\"),
        (b'say "hi", then go', 'say "hi", then go'),
        (b'{"a": "b", "c": [1, "d"]}', '{"a": "b", "c": [1, "d"]}'),
        (b'"quoted"', '"quoted"'),
        (b'x"}', 'x"}'),
        (b"two\nlines\x01\x00", "two\nlines\x01\x00"),
        (b"bad \xff\xfe", "bad \ufffd\ufffd"),
        (rb"valid \"\u00e9\"", 'valid "é"'),
    ],
)
def test_a_name_that_kineto_did_not_escape_is_read(tmp_path, written, read):
    events = [
        span("user_annotation", "NAME", 0, 5),
        *THREE_STEPS,
        span("user_annotation", "NAME", 900, 5),
    ]
    (tmp_path / "t").write_bytes(text_of(events).encode().replace(b"NAME", written))
    assert totals(tmp_path / "t", "nvtx")[read] == (2, 10_000)
    assert totals(tmp_path / "t", "kernels") == GEMMS
    assert warnings(tmp_path / "t") == ""


@pytest.mark.parametrize(
    ("valid", "written"),
    [
        ('"stream": 9', '"memory bandwidth (GB/s)": inf, "stream": 9, "a": -nan'),
        ('"stream": 9', '"Process Group Description": , "stream": 9'),
        ('"stream": 9', '"Process Group Description": default_pg, "stream": 9'),
        ('"stream": 9', '"Process Group Description": ""undefined"", "stream": 9,'),
        ('"traceName"', '"INFO": ["at "x.cpp": got "a"", "ok"],\n  "traceName"'),
        ('"traceEvents"', '"WARNING": ["a "quote""],\n  "traceEvents"'),
    ],
)
def test_other_things_that_kineto_writes_and_json_forbids_are_read(tmp_path, valid, written):
    text = text_of(THREE_STEPS).replace(valid, written)
    (tmp_path / "t").write_text(text[:-2] + ', "distributedInfo": {"rank": 3}}')
    assert totals(tmp_path / "t", "kernels") == GEMMS
    assert [row["rank"] for row in info(tmp_path / "t")] == [3]
    assert warnings(tmp_path / "t") == ""


@pytest.mark.parametrize(
    "bad", ['{"ph": "X", "cat": "cpu_op", "ts": "soon"}', '{"ph" "X", [', "17"]
)
def test_one_bad_event_costs_no_other(tmp_path, bad):
    text = text_of(THREE_STEPS)
    place = text.index("{", text.index("aten::mm") + 150)
    place = text.index("\n  {", place) + 3
    (tmp_path / "t").write_text(f"{text[:place]}{bad},\n  {text[place:]}")
    assert totals(tmp_path / "t", "kernels") == GEMMS
    assert f"{tmp_path / 't'}: 1 event is left out; it is at byte {place} " in warnings(
        tmp_path / "t"
    )


def test_a_kernel_that_has_no_time_is_counted_as_lost(tmp_path):
    path = write(tmp_path / "t", [*THREE_STEPS, span("kernel", "gemm", -EPOCH, 5, 0, 9)])
    assert totals(path, "kernels") == GEMMS
    assert "their time is 0: 1" in warnings(path)


def test_a_file_cut_anywhere_gives_the_events_before_the_cut(tmp_path):
    text = text_of([e for n in range(1, 4) for e in launch("gemm", 0, 50 * n, 30, n)[1:]])
    for size in range(text.index("\n  }") + 4, len(text), 17):
        (tmp_path / "t").write_text(text[:size])
        result = gpuprof("summary", tmp_path / "t", "--report", "kernels", "--format", "json")
        assert json.loads(result.stdout)[0]["count"] == text[:size].count("\n  }")
        assert f"is cut short at byte {size}" in result.stderr


@pytest.mark.parametrize("pack", [gzip.compress, zstd], ids=["gzip", "zstd"])
def test_a_compressed_file_cut_short_gives_what_it_has(tmp_path, pack):
    content = pack(text_of([e for n in range(1, 2000) for e in step(200 * n, n)]).encode())
    (tmp_path / "t").write_bytes(content[: len(content) // 2])
    assert 500 < totals(tmp_path / "t", "kernels")["gemm"][0] < 1500
    assert "data ends early" in warnings(tmp_path / "t")


def test_a_rank_that_lost_its_last_lines_stays_in_its_job(tmp_path):
    base = EPOCH * 1000 // 7_889_238_000_000_000 * 7_889_238_000_000_000
    for rank in (0, 1):
        events = [e | {"ts": e["ts"] - base // 1000} for e in all_reduces(rank, range(1, 5))]
        end = {"baseTimeNanoseconds": base, "distributedInfo": {"rank": rank, "world_size": 2}}
        text = json.dumps({"traceEvents": events, "host_name": "a"} | end)
        (tmp_path / f"rank{rank}.json").write_text(text[: text.index('"base')] if rank else text)
    assert caused(tmp_path) == {0: 0, 1: 4 * 300_000}


def test_a_database_cut_short_gives_what_it_has(tmp_path):
    kernels = [(100 * n, 100 * n + 7, odd_recordings.FIRST, 1) for n in range(5000)]
    table = "CUPTI_ACTIVITY_KIND_KERNEL(start, end, globalPid, demangledName)"
    path = odd_recordings.write_nsight(
        tmp_path, {"StringIds(id, value)": [(1, "k")], table: kernels}
    )
    os.truncate(path, path.stat().st_size // 2 + 100)
    count, time = totals(path, "kernels")["k"]
    assert (1500 < count < 3000, time) == (True, 7 * count)
    assert "rows are missing from CUPTI_ACTIVITY_KIND_KERNEL" in warnings(path)


def other_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE recipes(name)")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04", "is not a gpuprof trace, torch.profiler's JSON"),
        (b'{"hello": 1}', 'has no "traceEvents"'),
        (b'{"traceEvents": []}', "holds no events"),
        (b'{"schemaVersion": 1, "devi', "cut short at byte 26, before its first event"),
        (b'{"traceEvents": [' + b"[" * 100_000, "at byte 17 is nested over 64 deep"),
        (
            lambda path: path.write_bytes(
                gzip.compress(b'{"traceEvents": [{"name": "' + b"a" * 40_000_000, 1)
            ),
            "16 MiB",
        ),
        (other_database, "none of Nsight Systems' tables"),
        (b"SQLite format 3\0" + b"x" * 5000, "export it again"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_gets_one_clear_message(tmp_path, content, complaint):
    path = tmp_path / "file"
    content(path) if callable(content) else path.write_bytes(content)
    (message,) = gpuprof("summary", path, status=1).stderr.splitlines()
    assert str(path) in message
    assert complaint in message


def test_a_recording_counts_once_whatever_stands_beside_it(tmp_path):
    path = write(tmp_path / "in/trace.json", THREE_STEPS)
    folder = path.parent
    gpuprof("convert", folder, "--format", "chrome,sqlite")
    gpuprof("convert", folder, "--format", "chrome,sqlite", "--merge")
    gpuprof("import", folder, "-o", folder)
    (folder / "again.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    (folder / "trace.json.tmp").write_bytes(path.read_bytes()[:1200])
    for paths in ([folder], sorted(folder.iterdir()), folder.glob("*_trace.*")):
        paths = list(paths)
        assert len(info(*paths)) == 1
        assert (
            json.loads(
                gpuprof("summary", *paths, "--report", "kernels", "--format", "json").stdout
            )[0]["count"]
            == 3
        )


def test_an_import_reads_as_its_files_do(tmp_path):
    for rank in (0, 1):
        path = write(
            tmp_path / f"in/p{rank}.json",
            all_reduces(rank, range(1, 5)) + step(pid=100 + rank, number=9),
        )
        gpuprof("import", path, "-o", tmp_path / "out")
    imported, direct = (gpuprof("summary", f, cwd=tmp_path).stdout for f in ("out", "in"))
    assert imported.replace("whatif out ", "whatif in ") == direct
    assert (
        "a gpuprof trace already"
        in gpuprof("import", *(tmp_path / "out").iterdir(), status=1).stderr
    )


def test_no_output_replaces_a_recording(tmp_path):
    path = write(tmp_path / "in/rank0_trace.json", THREE_STEPS)
    other = write(tmp_path / "other.json", step(900))
    content = path.read_bytes()
    for arguments in ([path.parent], [other, "-o", path.parent]):
        assert "choose another folder with -o" in gpuprof("convert", *arguments, status=1).stderr
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], content)


@pytest.mark.parametrize("kind", ["chrome", "sqlite"])
def test_our_exports_read_back_with_the_same_totals(tmp_path, kind):
    (tmp_path / "job").mkdir()
    generate(tmp_path / "job", 2, 4000, 2)
    gpuprof("convert", tmp_path / "job", "--format", kind, "--merge", "-o", tmp_path / "out")
    names = "kernels,memcpy,api,nvtx,ops,mpi,osrt,memory" + (",cpu" if kind == "sqlite" else "")
    columns = (
        "rank",
        "name",
        "peak_bytes",
        "kind",
        "count",
        "total_ns",
        "self_ns",
        "bytes",
        "gpu_ns",
        "wait_ns",
    )

    def tables(path):
        words = ["--report", names, "--by", "rank", "--format", "json"]
        found = json.loads(gpuprof("summary", path, *words).stdout)
        return {
            name: [[row.get(c) for c in columns] for row in rows] for name, rows in found.items()
        }

    assert tables(tmp_path / "out") == tables(tmp_path / "job")
    assert all(tables(tmp_path / "job")[name] for name in ("kernels", "api", "nvtx", "mpi"))


def test_convert_removes_an_earlier_run_s_exports_and_nothing_else(tmp_path):
    out = tmp_path / "out"
    for name, ranks, start in ("first", 5, 0), ("second", 2, 10**9):
        for rank in range(ranks):
            write(tmp_path / name / f"rank{rank}.json", step(start, pid=100 + rank))
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    gpuprof("convert", tmp_path / "first", "-o", out, "--format", "chrome,stacks,sqlite")
    with open(out / "rank3_stacks.txt", "a") as edited:
        edited.write("mine 1\n")
    shutil.copy(tmp_path / "first/rank4.json", out / "rank4_trace.json")
    (out / "rank9_summary.txt").write_text("my notes")

    gpuprof("convert", tmp_path / "second", "-o", out, "--format", "pprof", "--rank", 0)
    result = gpuprof("convert", tmp_path / "second", "-o", out, "--format", "summary")
    assert {path.name for path in out.iterdir()} == {
        *("rank0_cpu.pprof", "rank0_gpu.pprof", "rank0_summary.txt", "rank1_summary.txt"),
        *("rank3_stacks.txt", "rank4_trace.json", "rank9_summary.txt"),
    }
    assert "rank9_summary.txt, which may be from another run" in result.stderr
