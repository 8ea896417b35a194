"""The manual agrees with the program, and its links lead somewhere."""

import importlib.util
import re
import sys
from collections import Counter

import pytest
from support import ROOT, gpuprof, run

pytestmark = pytest.mark.quick

DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *MANUAL,
    *sorted(ROOT.glob("tests/*/README.md")),
]
TRACES = ROOT / "tests/data/format-2"
SOURCE_FOLDERS = ("collector", "inject", "viewer-export", "tools", "tests")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def reference():
    spec = importlib.util.spec_from_file_location("reference", ROOT / "tools/reference.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def commands(reference):
    return reference.commands()


@pytest.fixture(scope="module")
def sources():
    """The text of each file of source, by its path."""
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    return {
        path: path.read_text(errors="replace")
        for path in [ROOT / "CMakeLists.txt", *files]
        if path.is_file() and path.suffix not in (".md", ".pyc", ".gprof", ".gz")
    }


def test_generated_pages_are_up_to_date(tmp_path):
    run([sys.executable, ROOT / "tools/reference.py", tmp_path])
    for name in ("commands.md", "settings.md"):
        written = (DOCS / "reference" / name).read_text()
        assert written == (tmp_path / name).read_text(), "run tools/reference.py"


# Links


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchor_of(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The text under each heading, by its anchor."""
    parts = re.split(r"^#+ (.*)\n", prose(page), flags=re.M)
    return dict(zip(map(anchor_of, parts[1::2]), parts[2::2]))


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def test_the_index_has_every_page():
    assert {target for target, _ in links(DOCS / "README.md")} == {*MANUAL} - {DOCS / "README.md"}


@each(PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in sections(target))
    ]
    assert not broken


def test_pages_that_the_source_names_exist(sources):
    named = {name for text in sources.values() for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and not [name for name in named if not (ROOT / name).exists()]


@each(MANUAL)
def test_files_that_a_page_names_exist(page):
    paths = re.findall(rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*)", prose(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


# Commands, options and variables


def code(page):
    """The commands in a page's shell blocks, and all that its prose has between backticks."""
    text = page.read_text().replace("\\\n", "")
    lines = [
        line.removeprefix("$ ").split(" #")[0]
        for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)
        for line in block.splitlines()
        if kind == "sh" or line.startswith("$ ")
    ]
    return lines + re.findall(r"`([^`]+)`", prose(page))


def flags_in(words):
    return set(re.findall(r"(?<!\S)(--[a-z][\w-]*|-o)\b", words))


def choices(command, flag):
    """The words of the list with which an option's help ends."""
    [option] = [option for option in command.options if flag in option.flags]
    return re.split(", | or ", re.search(r"[\w-]+((, | or )[\w-]+)+$", option.help)[0])


# Options that the prose names apart from their programs.
FOREIGN_FLAGS = {
    *("--capture-range", "--nvtx-capture", "--cuda-memory-usage", "--include-blobs"),  # nsys
    *("--user", "--rdzv-id", "--perf-basic-prof"),  # pip, torchrun and Node.js
}


@each([ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL])
def test_commands_and_options_exist(page, commands):
    flags = {
        name: {"--help", *(flag for option in command.options for flag in option.flags)}
        for name, command in commands.items()
    }
    for text in code(page):
        if text.startswith("--"):
            assert flags_in(text) <= FOREIGN_FLAGS.union(*flags.values()), text
        if text.startswith("tools/"):  # Its arguments may be the build's targets.
            continue
        # The words up to the recorded program, or to the end of the shell's command.
        for name, words in re.findall(r"(?<![\w/-])gpuprof(?:-mpi)? ([a-z]*)([^|;&)]*)", text):
            assert name in commands, text
            assert flags_in(words.split(" -- ")[0]) <= flags[name], text
            for flag, values in re.findall(r"(--report|--by)[ =]([a-z,-]+)", words):
                assert set(values.split(",")) <= set(choices(commands[name], flag)), text


@each([ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL])
def test_variables_exist(page, reference, commands, sources):
    text = page.read_text()
    assert set(re.findall(r"\bGPROF_\w+", text)) <= set(reference.settings(commands["record"]))
    # The others are the build's and gpuprof-mpi's, or name SQLite's tables.
    for name in set(re.findall(r"GPUPROF_\w+", text)):
        assert any(name in source for source in sources.values()), name


# Columns


def printed_columns(*arguments):
    return gpuprof(*arguments, "--format", "csv").stdout.splitlines()[0].split(",")


def first_cells(text, heading):
    """The names in the first cells of the table that has this heading."""
    table = re.search(rf"^\| {heading} \|.*\n((?:\|.*\n)+)", text, re.M)
    cells = re.findall(r"^\|([^|]*)", table[1], re.M) if table else []
    return re.findall(r"`([^`]+)`", " ".join(cells))


def defined_columns(anchor):
    """The keys that a section opens with, the columns in its table, and the shared ones."""
    parts = sections(DOCS / "reference/reports.md")
    opening = " ".join(parts[anchor].strip().split("\n\n")[0].split())
    keys = re.search(r"has a row for each ([^.]*)", opening)
    shared = re.findall(r"\(#(statistics|columns-of-\w+)\)", opening)
    tables = [name for part in (anchor, *shared) for name in first_cells(parts[part], "column")]
    return (re.findall(r"`(\w+)`", keys[1]) if keys else []) + tables


def test_each_column_of_each_report_is_defined_once(commands):
    for name in choices(commands["summary"], "--report"):
        printed = printed_columns("summary", TRACES, "--report", name)
        assert Counter(defined_columns(name)) == Counter(printed), name


def test_each_column_of_info_and_whatif_is_defined_once():
    assert Counter(defined_columns("processes")) == Counter(printed_columns("info", TRACES))
    captures = printed_columns("info", TRACES, "--report", "captures")
    assert Counter(defined_columns("captures")) == Counter(captures)
    predicted = printed_columns("whatif", TRACES, "--ideal", "host")
    assert Counter(defined_columns("predictions")) == Counter(predicted)


def test_each_column_that_an_option_adds_is_defined_once(commands):
    kernels = ("summary", TRACES, "--run", "graph", "--report", "kernels")
    splits = ",".join(choices(commands["summary"], "--by"))
    split = printed_columns(*kernels, "--by", splits, "--stack-depth", 1, "--histogram")
    assert Counter(defined_columns("splits")) == Counter(split) - Counter(printed_columns(*kernels))

    listed = {
        column
        for name in ("kernels", "ops", "nvtx")
        for column in printed_columns("summary", TRACES, "--report", name, "--each")
    }
    assert Counter(defined_columns("each-event")) == Counter(listed - {*defined_columns("splits")})


def test_each_column_of_diff_is_defined_once(commands):
    text = sections(DOCS / "reference/diff.md")["tables"]
    keys = {
        name: set(re.findall(r"`(\w+)`", cell))
        for names, cell in re.findall(r"^\|([^|]*)\|([^|]*)\|[^|]*\|$", text, re.M)
        for name in re.findall(r"`(\w+)`", names)
    }
    assert set(keys) == set(choices(commands["diff"], "--report"))

    runs = ("diff", TRACES, TRACES, "--run-a", "flight", "--run-b", "flight")
    totals = (*runs, "--report", "totals", "--by")
    values = {
        *printed_columns(*totals, "step"),
        *printed_columns(*totals, "request", "--range=tick"),
    }
    values -= keys["totals"]
    for name in keys:
        printed = set(printed_columns(*runs, "--report", name))
        assert keys[name] <= printed, name
        values |= printed - keys[name]
    assert Counter(first_cells(text, "column")) == Counter(values)
