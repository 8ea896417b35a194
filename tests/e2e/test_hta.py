"""Holistic Trace Analysis finds in our JSON what it finds in the recording that was replayed."""

import csv
import gzip
import json
import sys
from pathlib import Path

import pytest
from e2e import planned_recording
from e2e.replays import REPLAY
from support import BUILD, RECORDINGS, gpuprof, record, run

HTA = BUILD / "deps/hta"
pytestmark = pytest.mark.skipif(not HTA.is_dir(), reason=f"HTA is not in {HTA}")


def hta(*folders):
    script = Path(__file__).with_name("hta_breakdown.py")
    result = run([sys.executable, script, *folders], PYTHONPATH=HTA, HTA_DISABLE_NS_ROUNDING=1)
    return json.loads(result.stdout.splitlines()[-1])


def replayed(recordings, folder, *options):
    """A folder with our JSON for each rank."""
    for rank, path in enumerate(recordings):
        job = {"PMI_RANK": rank, "PMI_SIZE": len(recordings), "GPROF_RUN": "job"}
        record(folder / "traces", [REPLAY, path], GPROF_CLOCK="system", **job)
    gpuprof("convert", folder / "traces", "-o", folder / "ours", "--format", "chrome", *options)
    return folder / "ours"


def assert_same(ours, theirs):
    """HTA adds up microseconds in floating point, and rounds shares to two decimals."""

    def key(row):
        return row["rank"], row.get("stream"), row.get("idle_category")

    for name, rows in theirs.items():
        assert rows
        for own, expected in zip(sorted(ours[name], key=key), sorted(rows, key=key), strict=True):
            for column, value in expected.items():
                slack = 0.011 if column.endswith(("pctg", "ratio")) else 0.1
                assert own[column] == pytest.approx(value, abs=slack), (name, column, expected)


def test_a_planned_recording_has_the_same_breakdown(tmp_path):
    (tmp_path / "original").mkdir()
    path = planned_recording.write(tmp_path / "original/plan.json")
    ours, theirs = hta(replayed([path], tmp_path), path.parent)
    assert_same(ours, theirs)
    # HTA leaves out the last step. The first one's work covers 20 to 240, but for 120 to 125.
    (times,) = ours["temporal_breakdown"]
    assert [times["kernel_time(us)"], times["idle_time(us)"]] == pytest.approx([220, 5])


def test_two_real_ranks_have_their_known_breakdown_through_gzip(tmp_path):
    paths = sorted(RECORDINGS.glob("kineto/recsys_rank*"))
    if not paths:
        pytest.skip(f"no recordings in {RECORDINGS}")
    (ours,) = hta(replayed(paths, tmp_path, "--gzip"))

    def value(column, text):
        return text if column == "idle_category" else float(text) if text else None

    def known(name):
        lines = (RECORDINGS / f"expected/recsys/hta_default/{name}.csv").read_text().splitlines()
        return [
            {column: value(column, text) for column, text in row}
            for row in map(dict.items, csv.DictReader(lines))
        ]

    assert_same(ours, {name: known(name) for name in ours})


@pytest.mark.parametrize("name", ["event_sync_3streams", "b200_driver_api"])
def test_a_real_recording_has_the_same_breakdown_of_its_gpu_work(name, tmp_path):
    path = RECORDINGS / f"kineto/{name}.json.gz"
    if not path.exists():
        pytest.skip(f"no recordings in {RECORDINGS}")
    original = json.loads(gzip.decompress(path.read_bytes()))
    # HTA takes all that names a stream for GPU work: also a stream's waits, and Triton's operators.
    events = [
        event
        for event in original["traceEvents"]
        if "stream" not in event.get("args", {}) or event["cat"] not in ("cuda_sync", "cpu_op")
    ]
    (tmp_path / "original").mkdir()
    text = json.dumps({"distributedInfo": {"rank": 0}, "traceEvents": events}, indent=1)
    (tmp_path / "original/trace.json").write_text(text)
    assert_same(*hta(replayed([path], tmp_path), tmp_path / "original"))
