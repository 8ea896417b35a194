"""The `html` export, as Chromium shows it."""

import json
import re
import sys

import pytest
from e2e.browser import chromium
from e2e.html_pages import (
    DRAWN,
    cells,
    column,
    data_in,
    frame,
    opened,
    unfold,
    write_kineto,
    write_page,
)
from e2e.replays import REPLAY, recordings_in
from e2e.table_exports import NAMED_FUNCTIONS, export, record_mixed_job
from e2e.test_scale import generate
from playwright.sync_api import expect
from support import BUILD, PROGRAMS, STANDIN, by, gpuprof, record, report

MARKUP = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<!--<script>",
    '"the page\'s data"',
    "&lt;é漢\\",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return record_mixed_job(tmp_path_factory.mktemp("mixed") / "traces")


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solver") / "traces"
    generate(folder, 4, 4000, 2)
    return folder


def replayed(out, operations):
    recording = write_kineto(out.parent / "recording.json", operations)
    record(out, [REPLAY, recording], GPROF_CLOCK="system", GPROF_TRACE="cuda")
    return out


def words(text):
    return " ".join(text.split())


def assert_equals_summary(page, traces, *arguments):
    printed = gpuprof("summary", traces, "--all", "--limit", 1000, *arguments, COLUMNS=10_000)
    exact = gpuprof("summary", traces, "--limit", 1000, "--format", "json", *arguments)
    tables = json.loads(exact.stdout)
    heading, *blocks = printed.stdout.split("\n\n")

    said = printed.stderr + gpuprof("summary", traces, "--report", "steps", *arguments).stderr
    warnings = set(re.findall("warning: (.*)", said))
    assert sorted(page.locator(".warnings li").all_text_contents()) == sorted(warnings)

    verdict = words(page.locator("#verdict").inner_text())
    for line in blocks[0].splitlines():
        # Long names are shortened to another width.
        assert " ".join(line.split()[: 3 if line.startswith(" ") else None]) in verdict

    messages = [row["message"] for row in tables.pop("advice")]
    assert page.locator(".findings p").all_text_contents() == messages

    unfold(page)
    compared = set()
    for block in blocks[1:]:
        title, *lines = block.splitlines()
        name = title.rpartition("(")[2].rstrip(")")
        if name not in tables:
            continue
        compared.add(name)
        spans = [slice(*dashes.span()) for dashes in re.finditer("-+", lines[1])]
        shown = cells(page, name)
        assert len(shown) == len(tables[name])
        for row, values, line in zip(shown, tables[name], lines[2:]):
            assert len(row) == len(spans)
            for (key, cell), span in zip(row.items(), spans):
                if isinstance(values[key], str):
                    assert cell["exact"][:700] == values[key][:700]
                    continue
                assert cell["text"] == line[span].strip(), (name, key)
                if isinstance(values[key], int):
                    assert int(cell["exact"]) == values[key]
    return compared


def assert_pictures_add_up(data, traces):
    def total(name, key):
        return sum(row[key] for row in report(traces, name))

    cpu, mpi = total("cpu", "self_ns"), total("mpi", "total_ns")
    gpu = total("kernels", "total_ns") + total("memcpy", "total_ns")
    roots = {graph["name"]: graph["nodes"][0][2] for graph in data["flameGraphs"]}
    # The graph also leaves out a parked wait for which another thread waited.
    unparked = total("wall", "unparked_ns")
    assert unparked - total("blocked", "unparked_ns") <= roots.pop("wall", 0) <= unparked
    assert roots == {k: v for k, v in {"gpu": gpu, "mpi": mpi, "cpu": cpu}.items() if v}

    drawn = {"gpu": 0, "mpi": 0, "cpu": 0}
    for chart in data["charts"]:
        drawn[chart["name"]] = sum(sum(lane["totals"][:3]) for lane in chart["lanes"])
    assert drawn["gpu"] == total("gpu", "busy_ns")
    assert (drawn["mpi"], drawn["cpu"]) == pytest.approx((mpi, cpu), rel=1e-6)


def test_a_page_for_each_rank_or_one_for_all(browser, mixed):
    folder = export(mixed, "html")
    assert sorted(file.name for file in folder.glob("rank*")) == [
        f"rank{rank}_report.html" for rank in range(3)
    ]
    with opened(browser, folder / "rank1_report.html") as page:
        assert set(column(page, "gpu", "rank")) == {"1"}
        expect(page.locator(".warnings")).to_contain_text("no trace of rank 3")
    with opened(browser, write_page(mixed)) as page:
        assert {"kernels", "memcpy", "api", "cpu"} <= assert_equals_summary(page, mixed)
        page.get_by_text("Licences of the code in this page").click()
        for library in ("d3", "d3-flame-graph"):
            notice = (BUILD / f"deps/web/licenses/{library}.txt").read_text()
            assert words(notice) in words(page.locator("footer").inner_text())
    assert_pictures_add_up(data_in(write_page(mixed)), mixed)


def test_mpi_job_equals_its_summary(browser, solver):
    file = write_page(solver)
    assert_pictures_add_up(data_in(file), solver)
    with opened(browser, file) as page:
        assert {"gpu", "idle", "mpi", "ranks"} <= assert_equals_summary(page, solver)
        expect(page.locator(".findings")).to_contain_text("straggler")
        lanes = page.locator(".chart-gpu .lane-names div").all_inner_texts()
        assert [lane.partition(",")[0] for lane in lanes] == [f"rank {rank}" for rank in range(4)]
        busy = [row["busy_ns"]["text"] for row in cells(page, "gpu")]
        assert page.locator(".chart-gpu .lane-totals div").all_inner_texts() == busy


def test_steps_and_the_path_follow_the_findings(browser, solver):
    steps = report(solver, "steps")
    longest = max(steps, key=lambda step: step["duration_ns"])
    with opened(browser, write_page(solver)) as page:
        sections = page.locator("nav a").all_inner_texts()
        assert sections[:4] == ["Verdict", "Advice", "Steps", "Critical path"]
        dots = page.locator("#steps circle")
        expect(dots).to_have_count(len(steps))
        dots.nth(longest["step"]).click(force=True)
        expect(page.locator("#steps .chosen")).to_contain_text(f"step {longest['step']}: ")
    drawn = by(data_in(write_page(solver))["charts"])["path"]["lanes"]
    on_path = sum(row["total_ns"] for row in report(solver, "path"))
    assert sum(sum(lane["totals"]) for lane in drawn) == pytest.approx(on_path, rel=1e-6)


def test_a_click_opens_a_slow_request(browser, tmp_path):
    durations = {50: 40_000, 150: 80_000}  # In us. The others take 1 ms.
    events = [
        {"ph": "X", "cat": "user_annotation", "name": "request", "pid": 1, "tid": 1}
        | {"ts": 10**9 + 100_000 * i, "dur": durations.get(i, 1000)}
        for i in range(200)
    ]
    traces = tmp_path / "traces"
    traces.mkdir()
    (traces / "server.json").write_text(json.dumps({"traceEvents": events}))
    file = write_page(traces, "--range", "request")
    assert sum(count for _, _, count in data_in(file)["latencies"]["cells"]) == 200
    with opened(browser, file) as page:
        chosen, dots = page.locator("#requests .chosen"), page.locator("#requests circle")
        expect(dots).to_have_count(2)
        expect(chosen).to_contain_text("number 150: 80.0 ms")
        dots.nth(1).click()
        expect(chosen).to_contain_text("number 50: 40.0 ms")
        expect(chosen).to_contain_text("39.0 ms longer than the median")


def test_options_of_summary_apply(browser, solver):
    options = ("--from", "300ms", "--to", "500ms", "--by", "rank", "--rank", "1-2")
    with opened(browser, write_page(solver, *options)) as page:
        assert "kernels" in assert_equals_summary(page, solver, *options)
        expect(page.locator("header")).to_contain_text("only the part from 0.3 s to 0.5 s")


@pytest.mark.parametrize("path", recordings_in("kineto")[:1] + recordings_in("nsys")[:1])
def test_real_recording_equals_its_summary(browser, replay, path):
    traces = replay(path).traces
    with opened(browser, write_page(traces)) as page:
        assert "kernels" in assert_equals_summary(page, traces)


def test_lost_records_are_warned_of_and_not_drawn_as_idle(browser, out):
    program = [PROGRAMS / "cuda_scenarios", "many", "100"]
    record(out, program, LD_LIBRARY_PATH=STANDIN, STANDIN_DROP_EVERY=2)
    file = write_page(out)
    with opened(browser, file) as page:
        assert_equals_summary(page, out)
        expect(page.locator(".warnings")).to_contain_text(": 50")
    [lane] = by(data_in(file)["charts"])["gpu"]["lanes"]
    assert lane["totals"][3] == report(out, "gpu")[0]["unreported_ns"]


def test_activity_and_histograms_show_what_was_planted(browser, out):
    copy = "Memcpy HtoD (Pinned -> Device)"
    operations = [
        ("kernel", "solve", 0, 100_000, 0),
        ("gpu_memcpy", copy, 50_000, 150_000, 5000),
        ("kernel", "ncclDevKernel_AllReduce", 300_000, 100_000, 0),
        ("gpu_memcpy", copy, 310_000, 10, 100),
        ("gpu_memcpy", copy, 320_000, 10, 127),
    ]
    file = write_page(replayed(out, operations))
    [sizes] = data_in(file)["copySizes"]
    assert sizes == {"kind": "HtoD", "bins": [[64, 128, 2], [4096, 8192, 1]]}
    with opened(browser, file) as page:
        tooltip = page.locator("#tooltip")
        page.locator(".histograms-sizes rect").first.hover()
        expect(tooltip).to_have_text("2 operations of 64 B to 128 B")
        expect(page.locator(".histograms-kernels figure")).to_have_count(2)

        plot = page.locator(".chart-gpu .plot")
        width = plot.bounding_box()["width"]

        def point(share):
            plot.hover(position={"x": share * width, "y": 20})
            return tooltip.locator("div").all_inner_texts()[1:]

        assert [point(eighths / 8) for eighths in (1.5, 3, 5, 7.5)] == [
            ["compute 100%"],
            ["compute 0%", "copies only 100%"],
            ["compute 0%"],
            ["compute 0%", "NCCL only 100%"],
        ]
        point(0.3)
        page.mouse.down()
        point(0.45)
        page.mouse.up()
        assert point(0.02) == point(0.98) == ["compute 0%", "copies only 100%"]
        page.locator("#activity").get_by_text("Reset zoom").click()
        assert point(0.02) == ["compute 100%"]


def test_flame_graph_searches_and_zooms(browser, out):
    program = [PROGRAMS / "cuda_scenarios", "two-functions"]
    record(out, program, LD_LIBRARY_PATH=STANDIN, STANDIN_KERNEL_NS=10_000)
    with opened(browser, write_page(out)) as page:
        graph = page.locator(".flame-gpu")

        def share(name):
            whole = frame(graph, "all").locator("rect").bounding_box()["width"]
            return round(frame(graph, name).locator("rect").bounding_box()["width"] / whole, 2)

        def marked():
            return graph.locator("g.frame:has(rect[fill='#f58fb8'])").all_text_contents()

        assert share("LaunchThree") == pytest.approx(3 / 8, abs=0.01)
        search = graph.get_by_placeholder("Search functions")
        search.fill("launchfive")
        expect(graph.locator("output")).to_have_text("1 frame: 50.0 us, 62.5%")
        assert ["LaunchFive" in text for text in marked()] == [True]
        search.fill("launch")  # Each match has another inside it.
        expect(graph.locator("output")).to_contain_text("80.0 us, 100.0%")
        search.fill("[*(")
        expect(graph.locator("output")).to_contain_text("0 frames")
        search.fill("")
        assert marked() == []

        frame(graph, "LaunchThree").click()
        expect(frame(graph, "LaunchFive")).to_have_count(0)
        page.evaluate(DRAWN)
        assert share("LaunchThree") == 1
        expect(graph.locator(".chosen")).to_contain_text("30.0 us, 37.5% of all")
        expect(graph.locator(".chosen")).to_contain_text("cuda_scenarios.cu:")
        graph.get_by_text("Reset zoom").click()
        expect(frame(graph, "LaunchFive")).to_have_count(1)


def test_tables_sort_and_filter(browser, out):
    # As text, 9 us would come after 100 us.
    times = dict(zip("abcdefghijkl", [9, 100, 2000, 30, 4, 55, 600, 7, 80, 1, 12, 300]))
    replayed(out, [("kernel", f"k_{name}", 0, time, 0) for name, time in times.items()])
    rising = [f"k_{name}" for name in sorted(times, key=times.get)]
    with opened(browser, write_page(out)) as page:
        table = page.locator("#table-kernels")

        def after_click(heading):
            table.locator(f"th[data-column={heading}] button").click()
            return column(page, "kernels", "name")

        assert after_click("name") == sorted(rising)[:10]
        assert after_click("max_ns") == rising[::-1][:10]
        assert after_click("max_ns") == rising[:10]
        assert after_click("max_ns") == rising[::-1][:10]
        table.get_by_placeholder("Filter rows").fill("K_J")
        assert column(page, "kernels", "name") == ["k_j"]
        table.locator("tr.row").click()
        expect(table.locator(".details rect")).to_have_count(1)


def test_markup_in_names_is_shown_as_text(browser, out, tmp_path):
    script = tmp_path / "<b>&.py"
    script.write_text(NAMED_FUNCTIONS)
    job = {"GPROF_RUN": "job", "OMPI_COMM_WORLD_SIZE": 3}
    kernels = write_kineto(tmp_path / "k.json", [("kernel", name, 0, 9, 0) for name in MARKUP])
    record(out, [sys.executable, script, *MARKUP], OMPI_COMM_WORLD_RANK=0, **job)
    record(out, [PROGRAMS / "nvtx_scenarios", "awkward-names"], OMPI_COMM_WORLD_RANK=1, **job)
    record(out, [REPLAY, kernels], GPROF_CLOCK="system", OMPI_COMM_WORLD_RANK=2, **job)
    with opened(browser, write_page(out)) as page:
        unfold(page)
        page.evaluate("document.querySelectorAll('tr.row').forEach((row) => row.click())")
        assert sorted(row["name"]["text"] for row in cells(page, "kernels")) == sorted(MARKUP)
        ranges = column(page, "nvtx", "name")
        for name in ("</script>", 'quote" back\\slash', "bad \\xff\\xfe", "\\x1b[31mred"):
            assert name in ranges
        [long] = [name for name in ranges if name.startswith("xxx")]
        assert len(long) <= 1500 and "x...x" in long

        for name in MARKUP:
            frame(page.locator(".flame-gpu"), name).hover()
            expect(page.locator("#tooltip code")).to_have_text(name)
            page.locator(".flame-cpu input").fill(name)
            expect(page.locator(".flame-cpu output")).to_contain_text(re.compile("^[1-9]"))
        assert page.locator("main").locator("img, script, b").count() == 0
        assert page.evaluate("window.ran") is None
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_cpu_only_run_on_a_phone(browser, out):
    record(out, [PROGRAMS / "cpu_scenarios", "system-calls"])
    with opened(browser, write_page(out), width=400) as page:
        assert "cpu" in assert_equals_summary(page, out)
        expect(page.locator(".flame-cpu g.frame").first).to_be_visible()
        expect(page.locator(".chart-gpu, .flame-gpu, #histograms")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_nothing_to_show_is_said(browser, solver):
    with opened(browser, write_page(solver, "--from", "1000s", "--rank", 0)) as page:
        expect(page.locator("main")).to_contain_text("No ranges, CUDA calls, GPU work or CPU")
        expect(page.locator(".card")).to_have_count(0)


def test_killed_process_shows_where_it_was(browser, out):
    script = "import nvtx, os; nvtx.push_range('last words'); os.kill(os.getpid(), 9)"
    record(out, [sys.executable, "-c", script], status=-9)
    with opened(browser, write_page(out)) as page:
        page.locator(".warnings a").click()
        expect(page.locator("#table-last")).to_be_in_viewport()
        expect(page.locator("#table-last")).to_contain_text("last words")


def test_many_ranks_share_lanes(browser, out):
    generate(out, 150, 400, 8)
    file = write_page(out)
    assert file.stat().st_size < 1_500_000
    assert_pictures_add_up(data_in(file), out)
    with opened(browser, file) as page:
        lanes = page.locator(".chart-gpu .lane-names div").all_inner_texts()
        assert lanes == [f"ranks {first}-{min(first + 3, 149)}" for first in range(0, 150, 4)]
        expect(page.locator(".chart-gpu .left-out")).to_contain_text("the mean of up to 4")
        expect(page.locator(".matrix-waits .hint")).to_contain_text("4 ranks on a side")
        page.locator(".matrix-bytes g > g > rect").first.hover()
        expect(page.locator("#tooltip")).to_contain_text("from ranks 0-3 to ranks 0-3")
    matrices = by(data_in(file)["rankMatrices"])
    sent = sum(cell[2] for cell in matrices["bytes"]["cells"])
    assert sent == by(report(out, "mpi"))["MPI_Isend"]["bytes"]
    ranks = report(out, "ranks")
    for block in range(38):
        caused = sum(row["caused_wait_ns"] for row in ranks if row["rank"] // 4 == block)
        assert sum(cell[2] for cell in matrices["waits"]["cells"] if cell[1] == block) == caused


def test_many_names_are_cut_and_counted(browser, out):
    replayed(out, [("kernel", f"kernel_{i}", 10 * i, 5, 0) for i in range(9000)])
    file = write_page(out)
    assert file.stat().st_size < 1_000_000
    assert_pictures_add_up(data_in(file), out)
    with opened(browser, file) as page:
        expect(page.locator("#table-kernels .left-out")).to_contain_text("8,000 more rows left out")
        # 4,000 frames are kept, and one of them is "[no launch]".
        expect(page.locator(".flame-gpu .left-out")).to_contain_text("5,001 small or deep frames")
        frame(page.locator(".flame-gpu"), "[left out]").hover()
        expect(page.locator("#tooltip")).to_contain_text("25.0 ms")
    assert len(by(data_in(write_page(out, "--limit", 0))["tables"])["kernels"]["rows"]) == 9000
