"""That a snapshot of a running job has the GPU's work, which CUPTI hands over late."""

import json

from recording import Recording, sums
from step import Step

# CUPTI keeps a buffer of 256 records until all are finished, and a replay has five. It is asked for
# the others every 100 ms, and a replay takes 20 ms.
MOST_UNREPORTED = 256 // 5 + 20


def snapshot_has_the_work_so_far(step: Step) -> None:
    step.allow_warnings("not reported")
    recording, stop = Recording(step, save=False), step.scratch / "stop"
    job = step.start(recording.preloaded(step.program("graph_work", "until_stopped", stop)))
    job.wait_until(lambda: "first_node" in recording.peek("summary", "--report", "kernels"))

    def count(traces: Recording, report: str, name: str) -> int:
        text = traces.peek("summary", "--report", report, "--format", "json")
        rows, _ = json.JSONDecoder().raw_decode(text)
        return int(sums(rows, "count").get(name, 0))

    launched = count(recording, "api", "cudaGraphLaunch")
    saved = Recording(step, "snapshot")
    recording.gpuprof("snapshot", "-o", saved.folder)
    stop.touch()
    job.succeed()
    launches, kernels = (
        count(saved, "api", "cudaGraphLaunch"),
        count(saved, "kernels", "first_node"),
    )
    step.note("replays", {"before": launched, "launches": launches, "kernels": kernels})
    step.require("every earlier launch is kept", 0 < launched <= launches, launches)
    step.require("their kernels are kept", max(1, launches - MOST_UNREPORTED) <= kernels, kernels)
    saved.expect_ending("snapshot")
