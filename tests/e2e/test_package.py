"""The Python package, and the examples of its page."""

import importlib.util
import json
import re
import shutil
import sys
import textwrap
import warnings
from pathlib import Path

import pytest
import support
from e2e.browser import chromium, tab
from e2e.guides import record_python_example
from e2e.test_tutorial import shell
from support import BUILD, ROOT, by, counts, record, run

PACKAGES = BUILD / "lib/python"
WITH_PANDAS = f"{PACKAGES}:{BUILD}/deps/hta"
OLD_TRACES = ROOT / "tests/data/format-1"


@pytest.fixture
def gpuprof(monkeypatch):
    monkeypatch.syspath_prepend(PACKAGES)
    return importlib.import_module("gpuprof")


def python(code):
    return [sys.executable, "-c", "import asyncio, gpuprof\n" + textwrap.dedent(code)]


def record_python(out, code, **variables):
    return record(out, python(code), PYTHONPATH=PACKAGES, **variables)


MARKED = """
    @gpuprof.range("plain")
    def plain(x, *, y):
        "Adds."
        return x + y

    @gpuprof.range("coroutine")
    async def coroutine():
        await asyncio.sleep(0)
        with gpuprof.range("inner é"):
            return 5

    with gpuprof.capture():
        print(plain(1, y=2), plain.__name__, plain.__doc__, asyncio.run(coroutine()))
    try:
        with gpuprof.range("raises"):
            raise KeyError
    except KeyError:
        print("raised")
"""


def test_ranges_change_nothing_with_or_without_the_preload(out, tmp_path):
    alone = run(python(MARKED), PYTHONPATH=PACKAGES, cwd=tmp_path)
    assert (alone.stdout, alone.stderr) == ("3 plain Adds. 5\nraised\n", "")
    assert list(tmp_path.iterdir()) == []
    recorded = record_python(out, MARKED)
    assert (recorded.stdout, recorded.stderr) == (alone.stdout, "")
    rows = by(support.report(out, "nvtx"))
    assert {name: row["count"] for name, row in rows.items()} == dict.fromkeys(
        ["plain", "coroutine", "inner é", "raises"], 1
    )
    outer, inner = rows["coroutine"], rows["inner é"]
    assert outer["self_ns"] + inner["total_ns"] == outer["total_ns"]


def test_ranges_obey_the_choice_of_sources(out):
    busy = "import time\nwhile time.process_time() < 0.4: pass\n" + textwrap.dedent(MARKED)
    record_python(out, busy, GPROF_TRACE="-nvtx")
    assert counts(out, "nvtx") == {}


def test_payloads_keep_their_values(out):
    payloads = [0, -7, 2**64 - 1, 0.25]
    record_python(out, f"for p in {payloads}:\n    with gpuprof.range('r', p): pass")
    ranges = sorted(
        (e for e in support.timeline(out) if e.get("name") == "r"), key=lambda e: e["ts"]
    )
    assert [str(e["args"]["payload"]) for e in ranges] == list(map(str, payloads))


def test_ranges_of_tasks_that_overlap_end_in_their_own_order(out):
    code = """
        async def task(name, begun, may_end):
            with gpuprof.range(name):
                begun.set()
                await may_end.wait()

        async def main():
            second_begun, first_ended = asyncio.Event(), asyncio.Event()
            first = asyncio.create_task(task("first", asyncio.Event(), second_begun))
            second = asyncio.create_task(task("second", second_begun, first_ended))
            await first
            first_ended.set()
            await second

        asyncio.run(main())
    """
    record_python(out, code)
    rows = by(support.report(out, "nvtx", "--each"))
    (a, a_end), (b, b_end) = (
        (rows[name]["start_ns"], rows[name]["start_ns"] + rows[name]["duration_ns"])
        for name in ("first", "second")
    )
    assert a < b < a_end < b_end


def test_captures_nest_and_need_no_cuda(out):
    code = """
        def mark(name):
            with gpuprof.range(name): pass

        mark("before")
        with gpuprof.capture():
            with gpuprof.capture():
                mark("inner")
            mark("outer")
        mark("between")
        gpuprof.capture()(mark)("decorated")
        mark("after")
    """
    result = record_python(out, code, GPROF_CAPTURE="profiler-api", GPROF_TRACE="-cuda")
    assert result.stderr == ""
    assert counts(out, "nvtx") == {"inner": 1, "outer": 1, "decorated": 1}


def test_ranges_do_not_split_a_graph_of_torch_compile_or_end_other_ranges(out):
    code = """
        import torch

        @gpuprof.range("decorated")
        def double(x):
            return x * 2

        @torch.compile(backend="eager", fullgraph=True)
        def whole(x):
            with gpuprof.capture(), gpuprof.range("inside", 0.5):
                return double(x + 1)

        @torch.compile(backend="eager")
        def split(x):
            with gpuprof.range("around a break"):
                torch._dynamo.graph_break()
                return x * 3

        with gpuprof.range("outer"):
            print(split(whole(torch.ones(1))).item())
            with gpuprof.range("last"): pass
    """
    assert record_python(out, code, timeout=280).stdout == "12.0\n"
    rows = by(support.report(out, "nvtx"))
    assert set(rows) - {"around a break"} == {"outer", "last"}
    outer = rows.pop("outer")
    assert outer["self_ns"] + sum(row["total_ns"] for row in rows.values()) == outer["total_ns"]


def test_mistakes_in_marking_are_refused_without_the_preload_too(gpuprof):
    def generator():
        yield

    with pytest.raises(TypeError, match="needs a name"):
        gpuprof.range(generator)
    with pytest.raises(TypeError, match="cannot decorate a generator"):
        gpuprof.range("r")(generator)
    with pytest.raises(TypeError, match="not str"), gpuprof.range("r", "id-7"):
        pass
    with pytest.raises(OverflowError), gpuprof.range("r", 2**64):
        pass


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_are_those_of_the_command_line(gpuprof):
    def printed(*words):
        return support.gpuprof(*words).stdout

    flags = ["--by", "rank,thread", "--rank", "0,1", "--from", "1us", "--raw-names", "--limit", 3]
    options = {"by": ["rank", "thread"], "rank": range(2), "from_": "1us", "raw_names": True}
    rows = gpuprof.report(OLD_TRACES, "nvtx", **options, limit=3, each=False, sort=None)
    assert rows == support.report(OLD_TRACES, "nvtx", *flags) != []
    assert gpuprof.info(OLD_TRACES.glob("*.gprof")) == support.info(OLD_TRACES)
    assert gpuprof.summary(OLD_TRACES) == printed("summary", OLD_TRACES)
    scales = ["--scale", "host=0.5", "--scale", "running=0.5"]
    assert gpuprof.whatif(OLD_TRACES, scale={"host": 0.5, "running": 0.5}) == json.loads(
        printed("whatif", OLD_TRACES, *scales, "--format", "json")
    )
    assert gpuprof.diff(OLD_TRACES, OLD_TRACES) == json.loads(
        printed("diff", OLD_TRACES, OLD_TRACES, "--report", "totals", "--format", "json")
    )


@pytest.mark.parametrize(
    ("traces", "name", "options"),
    [("nowhere", "nvtx", {}), (OLD_TRACES, "kernals", {}), (OLD_TRACES, "nvtx", {"limt": 1})],
)
def test_an_error_has_the_command_lines_message_and_status(gpuprof, traces, name, options):
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    result = support.gpuprof("summary", traces, "--report", name, *flags, status=None)
    with pytest.raises(gpuprof.Error) as caught:
        gpuprof.report(traces, name, **options)
    assert (f"gpuprof: {caught.value}\n", caught.value.status) == (result.stderr, result.returncode)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_path_may_start_with_a_tilde_or_a_dash(gpuprof, tmp_path, monkeypatch):
    (tmp_path / "-out").symlink_to(OLD_TRACES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(gpuprof.info("-out")) == len(gpuprof.info("~/-out")) == len(support.info(OLD_TRACES))


def test_a_loss_is_a_warning_at_the_callers_line_every_time(gpuprof, out):
    record_python(out, MARKED)
    (trace,) = out.glob("*.gprof")
    trace.write_bytes(trace.read_bytes()[:-5])
    said = support.gpuprof("summary", out, "--report", "cpu").stderr
    expected = re.findall("gpuprof: warning: (.*)", said)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            gpuprof.report(out, "cpu")
    losses = [w for w in caught if w.category is gpuprof.TraceWarning]
    assert [str(w.message) for w in losses] == expected * 2 != []
    assert {w.filename for w in losses} == {__file__}


def test_the_package_needs_only_the_standard_library_and_the_command(tmp_path):
    shutil.copytree(PACKAGES / "gpuprof", tmp_path / "gpuprof")
    bare = [sys.executable, "-S", "-c"]
    for call, message in [("dataframe", "pip install pandas"), ("report", "nor in PATH")]:
        code = f"import gpuprof; gpuprof.{call}('out', 'nvtx')"
        assert message in run([*bare, code], cwd=tmp_path, PATH=tmp_path, status=1).stderr


def test_a_dataframe_keeps_its_columns_when_empty_and_its_integers_exact(out):
    code = """
        for payload in (2**53 + 1, None):
            with gpuprof.range("r", payload): pass
    """
    record_python(out, code)
    code = f"""
        print(*gpuprof.dataframe({str(out)!r}, "kernels").columns, sep=",")
        print(*gpuprof.dataframe({str(out)!r}, "nvtx", by="payload")["payload"].dropna())
    """
    header = support.gpuprof("summary", out, "--report", "kernels", "--format", "csv").stdout
    assert run(python(code), PYTHONPATH=WITH_PANDAS).stdout == f"{header}{2**53 + 1}\n"


EXECUTE_NOTEBOOK = """
import json, sys, nbclient, nbformat, traitlets.config
cells = [nbformat.v4.new_code_cell(source) for source in sys.argv[1:]]
config = traitlets.config.Config({"KernelManager": {"transport": "ipc", "ip": "kernel"}})
notebook = nbformat.v4.new_notebook(cells=cells)
nbclient.execute(notebook, config=config, startup_timeout=200)
json.dump([cell.outputs for cell in notebook.cells], sys.stdout)
"""


def test_the_examples_run_in_a_notebook_that_shows_the_summary_and_the_page(tmp_path):
    cells = record_python_example(lambda *a: shell(*a, PYTHONPATH=PACKAGES), tmp_path)
    assert counts(tmp_path / "out", "nvtx") == {"request": 20, "tokenize": 20}
    result = run(
        [sys.executable, "-c", EXECUTE_NOTEBOOK, *cells],
        cwd=tmp_path,
        timeout=280,
        PYTHONPATH=f"{WITH_PANDAS}:{BUILD}/deps/notebook",
        PATH=Path(sys.executable).parent,
        HOME=tmp_path,
        COLUMNS=80,
    )
    outputs = [output for cell in json.loads(result.stdout) for output in cell]
    stdout, stderr = (
        "".join(output["text"] for output in outputs if output.get("name") == name)
        for name in ("stdout", "stderr")
    )
    assert sorted(stdout.splitlines()) == ["request 20", "tokenize 20"]
    assert "wrote" not in stderr
    frame, summary, page = (o for o in outputs if o["output_type"] == "execute_result")
    assert "<table" in frame["data"]["text/html"]
    printed = support.gpuprof("summary", "out", cwd=tmp_path, COLUMNS=80).stdout
    assert summary["data"]["text/plain"] == printed.rstrip("\n")

    (tmp_path / "notebook.html").write_text(page["data"]["text/html"])
    with chromium(tmp_path) as browser, tab(browser) as opened:
        opened.page.goto((tmp_path / "notebook.html").as_uri())
        inside = opened.page.frame_locator("iframe")
        inside.locator('nav a[href^="#"]').last.click()
        assert "tokenize" in inside.locator("body").text_content()
        assert opened.page.frames[1].url.startswith("about:srcdoc")
        assert opened.errors == []
