"""`gpuprof diff` on the requests of a service, most with durations that are known exactly."""

import json
import random
import statistics
import sys
from html.parser import HTMLParser

import pytest
from e2e.foreign_files import span, write
from support import by, gpuprof, record

US = 1000
P99 = ["--fail-above", "request:p99=10%"]


def service(path, durations, name="request"):
    """A request every 3 ms, on threads that take turns, after a second of start-up."""
    events = [span("user_annotation", "load", 0, 1_000_000)]
    events.append(span("user_annotation", "serve", 1_000_001, 60_000_000, tid=8))
    for i, duration in enumerate(durations):
        events.append(
            span("user_annotation", name, 1_001_000 + 3000 * i, duration, tid=10 + i % 50)
        )
    return write(path.with_suffix(".json"), events)


def usual(count, seed):
    draw = random.Random(seed)
    return [round(draw.lognormvariate(8.5, 0.25)) for _ in range(count)]


def stalled(durations, extra):
    return [duration + extra * (i % 50 == 25) for i, duration in enumerate(durations)]


def table(name, *arguments):
    return json.loads(gpuprof("diff", *arguments, "--report", name, "--format", "json").stdout)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return service(tmp_path_factory.mktemp("base") / "a", usual(1000, 0))


def test_runs_with_other_counts_are_compared_by_request(tmp_path):
    a, b = service(tmp_path / "a", [5000] * 800), service(tmp_path / "b", [5000] * 400)
    for pair in [(a, b), (b, a)]:
        result = gpuprof("diff", *pair, "--fail-above", "5%")
        assert "so times are per request" in result.stderr
        assert "Changes in the mean request" in result.stdout
    [row] = table("nvtx", a, b)
    assert (row["name"], row["before_ns"], row["after_ns"]) == ("request", 5000 * US, 5000 * US)
    totals = by(table("totals", a, b))["elapsed"]
    assert (totals["before_requests"], totals["after_requests"]) == (800, 400)
    assert by(table("nvtx", a, b, "--by", "run"))["request"]["change_percent"] == -50


def test_a_worker_with_few_requests_counts_in_both_runs(tmp_path):
    service(tmp_path / "job/busy", [5000] * 60)
    few = [span("user_annotation", "request", 1_001_000 + 9000 * i, 8000, pid=9) for i in range(8)]
    write(tmp_path / "job/quiet.json", few)
    rows = table("latency", tmp_path / "job", tmp_path / "job")
    assert {(r["before_count"], r["after_count"], r["change_ns"]) for r in rows} == {(68, 68, 0)}


def test_percentiles_are_exact(base, tmp_path):
    after = stalled(usual(500, 1), 20_000)
    rows = by(table("latency", base, service(tmp_path / "b", after)), "percentile")
    for percentile in (50, 90, 99):
        for side, durations in [("before_ns", usual(1000, 0)), ("after_ns", after)]:
            expected = statistics.quantiles(durations, n=100, method="inclusive")[percentile - 1]
            assert rows[f"p{percentile}"][side] == pytest.approx(expected * US, abs=1)
    assert (rows["p50"]["verdict"], rows["p99"]["verdict"]) == ("noise", "slower")


def test_the_gate_passes_the_same_distribution_and_fails_a_doubled_tail(base, tmp_path):
    for seed, count in enumerate([300, 700, 1000, 2500], 1):
        gpuprof("diff", base, service(tmp_path / "b", usual(count, seed)), *P99)
    slow = service(tmp_path / "b", stalled(usual(700, 9), 12_000))
    said = gpuprof("diff", base, slow, *P99, status=3).stderr
    assert "request:p99=10% failed: the p99 of 'request' grew by" in said
    gpuprof("diff", slow, base, *P99)
    gpuprof("diff", base, slow, *P99, "--fail-above", " request : P99 = 300 % ")
    gpuprof("diff", base, slow, "--fail-above", "p99=10", "--fail-above", "median=10", status=3)
    assert "p99=20% gates that" in gpuprof("diff", base, slow, "--fail-above", "20%").stderr


def test_one_burst_is_noise_but_as_many_scattered_requests_are_not(base, tmp_path):
    durations = usual(1000, 1)
    burst = [duration + 50_000 * (500 <= i < 520) for i, duration in enumerate(durations)]
    said = gpuprof("diff", base, service(tmp_path / "b", burst), *P99).stderr
    assert "over the limit, but by less than the noise" in said
    gpuprof("diff", base, service(tmp_path / "b", stalled(durations, 50_000)), *P99, status=3)


def test_too_few_requests_never_pass(base, tmp_path):
    for count in (1, 19, 299):
        few = service(tmp_path / "b", usual(count, 1))
        said = gpuprof("diff", base, few, *P99, status=1).stderr
        assert f"too few requests. A has 1000 and B has {count}, but a p99 needs 300" in said
    gpuprof("diff", base, few, "--fail-above", "request:p90=20%")
    gpuprof("diff", base, service(tmp_path / "b", [50_000] * 100), *P99, status=3)


def test_requests_that_the_window_cuts_are_left_out(tmp_path):
    a = service(tmp_path / "a", [5000] * 100)
    [row, *_] = table("latency", a, a, "--from", "1.0015s", "--to", "1.1s", "--range", "request")
    assert (row["before_count"], row["before_ns"]) == (31, 5000 * US)


@pytest.mark.parametrize(
    ("limit", "status", "said"),
    [
        ("requests:p99=10%", 1, "A has no whole range named 'requests'"),
        ("request:p100=10%", 2, "request:p99=10%"),
        ("request=10%", 2, "request:p99=10%"),
        ("request:p99", 2, "request:p99=10%"),
    ],
)
def test_a_limit_that_cannot_work_is_explained(base, limit, status, said):
    assert said in gpuprof("diff", base, base, "--fail-above", limit, status=status).stderr


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_the_gate_the_charts_and_names_as_text(tmp_path):
    name = '<script>a="b":&amp;</script>'
    a = service(tmp_path / "a", [5000] * 400, name)
    b = service(tmp_path / "b", stalled([5000] * 400, 7000), name)
    arguments = [a, b, "--fail-above", f"{name}:p99=10%", "--format", "html"]
    text = gpuprof("diff", *arguments, status=3).stdout
    page = Page(text)
    assert "script" not in page.tags and page.tags.count("polyline") == 4
    assert {"The gate failed", f"Latency of {name}", name, "12.0 ms", "slower"} <= set(page.texts)
    for given, file in [("page", "page/diff.html"), ("new/p.html", "new/p.html")]:
        assert gpuprof("diff", *arguments, "-o", tmp_path / given, status=3).stdout == ""
        assert (tmp_path / file).read_text() == text


POOLED = """\
import asyncio, sys, time, nvtx
def fetch(seconds): time.sleep(seconds)
async def main():
    for i in range(int(sys.argv[1])):
        with nvtx.annotate("request", payload=i):
            await asyncio.to_thread(fetch, float(sys.argv[2]) * (i == 5))
asyncio.run(main())
"""


def test_a_sleep_in_the_pool_is_the_wait_that_grew(tmp_path):
    for folder, arguments in [("a", [20, 0]), ("b", [30, 0.6])]:
        record(tmp_path / folder, [sys.executable, "-c", POOLED, *arguments])
    first, *others = table("waits", tmp_path / "a", tmp_path / "b")
    assert (first["state"], first["site"]) == ("sleep", "fetch (<string>:2)")
    assert "barrier" not in [row["state"] for row in others]  # NumPy's threads only idle.
