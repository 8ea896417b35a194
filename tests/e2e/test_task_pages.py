"""The task pages show exactly what gpuprof prints. They read stored traces, so nothing varies.

The traces in tests/data/guide are packed recordings of the programs beside them:
  solver         4 ranks of solver.py
  hung           a snapshot of 4 ranks of `solver.py hang`
  before, after  server.py, and `server.py faulty`
"""

import shlex

import pytest
from e2e.guides import PYTHON_GUIDE, TUTORIAL, blocks, commands_in
from support import RECORDINGS, ROOT, gpuprof

pytestmark = pytest.mark.quick

PAGES = sorted({*TUTORIAL.parent.glob("*.md")} - {TUTORIAL, PYTHON_GUIDE})
EXAMPLES = [
    pytest.param(page, command, excerpt, id=f"{page.stem}: {command}")
    for page in PAGES
    for _, text in blocks(page, "console")
    for command, excerpt in commands_in(text)
]
# The pages that read published recordings, which are not in the repository.
PUBLISHED = {"starved-gpu": RECORDINGS / "nsys", "other-tools": RECORDINGS / "kineto"}


@pytest.mark.parametrize(("page", "command", "excerpt"), EXAMPLES)
def test_a_command_prints_the_lines_that_its_page_shows(page, command, excerpt):
    folder = PUBLISHED.get(page.stem, ROOT / "tests/data/guide")
    if page.stem in PUBLISHED and not folder.is_dir():
        pytest.skip(f"no recordings in {folder}")
    program, *arguments = shlex.split(command)
    assert program == "gpuprof"
    status = 3 if "--fail-above" in arguments else 0
    result = gpuprof(*arguments, status=status, cwd=folder, COLUMNS=100)
    printed = (result.stdout + result.stderr).splitlines()

    remaining = iter(printed)  # So that the lines must come in their order.
    for line in excerpt.splitlines():
        assert line == "..." or line in remaining, f"{line}\nis not in\n" + "\n".join(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_no_output_without_its_command(page):
    assert not blocks(page, "", "text")
    assert all(text.startswith("$ ") for _, text in blocks(page, "console"))
