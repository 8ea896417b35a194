"""Runs the packed GPU suite on a GPU, if there is one, and rehearses it on the stand-ins."""

import json
import re
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import BUILD, ROOT, STANDIN, report, run

NO_GPU, OUT_OF_TIME = 77, 3
MAY_BE_SKIPPED = r"jax|cupy|triton"


def suite(pack, output, *arguments, **options):
    command = [sys.executable, pack / "suite", "-o", output, *arguments]
    return run(command, CUDA_HOME=BUILD / "deps/cuda", timeout=600, **options)


def steps_in(output):
    return json.loads((output / "report.json").read_text())["steps"]


@pytest.mark.timeout(660)
def test_on_a_gpu(pack, tmp_path):
    result = suite(pack, tmp_path, status=None)
    if result.returncode == NO_GPU:
        pytest.skip(result.stdout.strip().removeprefix("skipped: "))
    assert result.returncode in (0, OUT_OF_TIME), result.stdout + result.stderr


def test_the_stand_ins_are_never_taken_for_a_gpu(pack, tmp_path):
    result = suite(pack, tmp_path / "out", status=NO_GPU, LD_LIBRARY_PATH=STANDIN)
    assert "stand-in" in result.stdout
    assert not (tmp_path / "out").exists()


def test_the_pack_carries_what_gpuprof_needs_beyond_glibc(pack):
    listing = run(["ldd", pack / "bin/gpuprof"], LD_LIBRARY_PATH=pack / "bin/lib").stdout
    outside = {
        line.split()[0] for line in listing.splitlines() if "=>" in line and str(pack) not in line
    }
    assert outside <= {"libc.so.6", "libm.so.6"}


def test_the_pack_and_the_sources_fit_in_64_mib(pack):
    packed = sum(path.stat().st_size for path in pack.rglob("*") if path.is_file())
    folders = ("collector", "docs", "inject", "tests", "tools", "viewer-export")
    sources = sum(path.stat().st_size for name in folders for path in (ROOT / name).rglob("*"))
    assert packed + sources < 63 << 20


def test_the_bare_client_subscribes_to_whole_graphs_only_when_the_profiler_does(pack):
    nodes, whole = (
        set((pack / f"cupti/subscriptions-{graphs}").read_text().splitlines())
        for graphs in ("nodes", "whole")
    )
    # The numbers are CUPTI's, for kernel records, cudaLaunchKernel and graph records.
    assert {"kind 10 0", "callback 2 211"} <= nodes & whole
    assert "kind 51 0" in whole - nodes


@pytest.fixture(scope="module")
def rehearsal(pack, tmp_path_factory):
    """Every step's result, and the saved files. Two halves of like length run at once."""
    names = run([sys.executable, pack / "suite", "--list"]).stdout.split()
    training = [name for name in names if re.search("train|profiler|loader|tensors", name)]
    halves = {tmp_path_factory.mktemp("training"): training}
    halves[tmp_path_factory.mktemp("others")] = [name for name in names if name not in training]

    def rehearse(output):
        options = ["--rehearse", STANDIN, "--step-limit", 300, "--only", *halves[output]]
        suite(pack, output, *options, status=None)

    with ThreadPoolExecutor() as pool:
        list(pool.map(rehearse, halves))
    steps = {name: step for output in halves for name, step in steps_in(output).items()}
    assert sorted(steps) == sorted(names)
    archives = [zipfile.ZipFile(path) for output in halves for path in output.glob("*.zip")]
    return steps, {name: each.read(name) for each in archives for name in each.namelist()}


@pytest.mark.long
@pytest.mark.timeout(660)
class TestRehearsal:
    """Exercises the suite's own logic. The answers are the simulation's, not a GPU's."""

    def test_every_step_passes_and_is_marked_as_rehearsed(self, rehearsal):
        steps, files = rehearsal
        bad = {
            name: step
            for name, step in steps.items()
            if step["outcome"] not in ("passed", "observed")
            and not (step["outcome"] == "skipped" and re.search(MAY_BE_SKIPPED, name))
        }
        assert not bad, json.dumps(bad, indent=1)
        for name, step in steps.items():
            assert step["rehearsed"] and f"rehearsed/{name}/log.txt" in files

    def test_saved_traces_can_be_read(self, rehearsal, tmp_path):
        for name, data in rehearsal[1].items():
            if name.startswith("rehearsed/counts_and_times_of_known_work/traces/"):
                (tmp_path / name.rpartition("/")[2]).write_bytes(data)
        sites = {row["site"].split()[0]: row["count"] for row in report(tmp_path, "launches")}
        assert sites["LaunchThirty"] == 30

    def test_overhead_has_a_figure_from_each_round_of_each_mode(self, rehearsal):
        figures = rehearsal[0]["overhead_on_launches_and_a_large_graph"]["facts"]
        assert len(figures["large_graph_launch"]) == 6
        assert all(min(mode["runs_ns"]) > 0 for mode in figures["large_graph_launch"].values())
        training = rehearsal[0]["overhead_on_a_training_step"]["facts"]
        assert list(training["graph"]) == ["alone", "gpuprof", "torch.profiler"]

    def test_questions_get_the_stand_ins_answers(self, rehearsal):
        facts = {name: step.get("facts") for name, step in rehearsal[0].items()}
        callbacks = facts["which_callbacks_does_a_chevron_launch_fire"]["answer"]["callbacks"]
        assert "211 cudaLaunchKernel" in callbacks
        assert "finalize-in-capture" in facts["does_finalize_break_a_capture"]["answer"]["ended"]
        off = facts["what_fires_when_a_runtime_callback_is_off"]
        assert any(call.startswith("cuLaunchKernel") for call in off["cudaLaunchKernel"])
        assert not any(call.startswith("cuda") for call in off["cudaLaunchKernel"])
        streams = facts["what_do_stream_and_context_records_say"]
        assert [streams[kind][0]["flag"] for kind in ("blocking", "non_blocking")] == [1, 2]
        assert streams["legacy"][0]["stream"] == streams["contexts"][0][1]
        devices = facts["what_do_device_records_say_of_hidden_gpus"]["last"]
        visible = [device["uuid"] for device in devices["records"] if device["visible"]]
        assert visible == [devices["CUDA_VISIBLE_DEVICES"].removeprefix("GPU-").replace("-", "")]

    def test_a_records_node_leads_back_through_the_callbacks_to_its_capture(self, rehearsal):
        stories = rehearsal[0]["in_which_order_do_graph_callbacks_come"]["facts"]
        assert [story["ended"] for story in stories.values()] == ["normally"] * 6
        order = "\n".join(stories["clone"]["order"])
        node = re.search(r"^record .* node=(\S+) of tick", order, re.M)[1]
        for call in ("cudaGraphInstantiate", "cudaGraphClone"):
            node = re.search(rf"_CLONED .* node={node} original_node=(\S+) in {call}", order)[1]
        assert re.search(rf"GRAPHNODE_CREATED .* node={node} in cudaLaunchKernel", order)

    def test_the_probes_raw_buffers_are_saved(self, rehearsal):
        files = rehearsal[1]
        stem = "rehearsed/does_setenv_in_the_process_inject/launch"
        events = map(json.loads, files[f"{stem}.jsonl"].splitlines())
        delivered = sum(event["bytes"] for event in events if event["event"] == "buffer")
        assert len(files[f"{stem}.buffers"]) == delivered > 0


def test_the_suite_fails_when_a_count_is_wrong(pack, tmp_path):
    changed = shutil.copytree(pack, tmp_path / "pack")
    source = changed / "programs/known_work.cu"
    source.write_text(source.read_text().replace("i < 70", "i < 69"))
    step = "counts_and_times_of_known_work"
    result = suite(changed, tmp_path / "out", "--rehearse", STANDIN, "--only", step, status=1)
    assert "kernels: {'tick': 99}, not {'tick': 100}" in result.stdout
    assert result.stdout.startswith("REHEARSAL")
