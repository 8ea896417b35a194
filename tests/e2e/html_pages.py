"""Opens the `html` export in Chromium, and reads what a person would see in it."""

import contextlib
import json

from e2e.browser import tab
from e2e.table_exports import export

# Charts are drawn in the frame after the one that lays them out, and D3 then moves them into place.
DRAWN = """async () => {
  const moving = () => [...document.querySelectorAll("svg, svg *")].some((e) => e.__transition);
  for (let i = 0; i < 3 || moving(); ++i) await new Promise(requestAnimationFrame);
}"""

CELLS = """(card) => {
  const names = [...card.querySelectorAll("th")].map((heading) => heading.dataset.column);
  return [...card.querySelectorAll("tr.row")].map((row) => Object.fromEntries(
    [...row.cells].map((cell, i) => [names[i], { text: cell.innerText, exact: cell.title }])));
}"""


def write_page(traces, *arguments):
    return export(traces, "html", "--merge", *arguments) / "all_report.html"


@contextlib.contextmanager
def opened(browser, file, **size):
    """The page, which by the end must have asked for nothing and raised no error."""
    with tab(browser, **size) as own:
        own.page.set_default_timeout(30_000)
        own.page.goto(file.as_uri())
        own.page.evaluate(DRAWN)
        yield own.page
        assert own.errors == []
        assert {url.partition("#")[0] for url in own.requests} == {file.as_uri()}


def data_in(file):
    """What the page draws from."""
    text = file.read_text().rpartition('<script type="application/json" id="data">')[2]
    return json.loads(text.partition("</script>")[0])


def unfold(page):
    """Shows every row and column of every table."""
    for label in ("Show ", "All columns"):
        page.evaluate(
            """(label) => document.querySelectorAll("[id^=table-] .toolbar button").forEach(
              (button) => button.innerText.startsWith(label) && button.click())""",
            label,
        )


def cells(page, table):
    """For each row in view, each column's `text`, and the `exact` value that hovering shows."""
    return page.locator(f"#table-{table}").evaluate(CELLS)


def column(page, table, name):
    return [row[name]["exact"] for row in cells(page, table)]


def frame(graph, name):
    """The frames of a flame graph that are labelled `name`."""
    return graph.locator("g.frame").filter(has=graph.page.get_by_text(name, exact=True))


def write_kineto(file, operations):
    """A recording of (category, name, start in us, duration in us, bytes), on eight streams."""
    events = [
        {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 7, "ts": 10**9 + start}
        | {"dur": duration, "args": {"stream": 7 + i % 8, "correlation": i + 1, "bytes": size}}
        for i, (category, name, start, duration, size) in enumerate(operations)
    ]
    file.write_text(json.dumps({"traceEvents": events}))
    return file
