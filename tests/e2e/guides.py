"""Follows the tutorial and the page on Python as a reader would, with any installation.

`shell` runs one line of a page in the folder that it is given, and returns all that was printed.
"""

import re

from support import ROOT

TUTORIAL = ROOT / "docs/guide/tutorial.md"
PYTHON_GUIDE = ROOT / "docs/guide/python.md"


def blocks(page, *languages):
    """The page's blocks of code in these languages, as (language, text)."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [block for block in found if block[0] in languages]


def without_clocks(text):
    """What does not vary between runs: the words, and the lines of sites."""
    text = re.sub(r"\bRun [0-9a-f]{12}\b", "Run", text)
    text = re.sub(r"^(elapsed .*) \w+$", r"\1", text, flags=re.M)  # Load can change its verdict.
    text = re.sub(r"(?<![\w:=.])[-+]?\d[\d,]*(\.\d+)?( (ns|[µu]s|ms|s)\b)?", "#", text)
    return " ".join(re.sub("--+", "--", text).split())


def assert_shows(printed, excerpt):
    """Three dots stand for more output. Load can reorder lines, so each is sought alone."""
    found = without_clocks(printed)
    missing = [
        line
        for line in excerpt.splitlines()
        if line.strip() != "..." and without_clocks(line) not in found
    ]
    assert not missing, f"{missing} is not in\n{printed}"


def commands_in(text):
    """The commands in a block of console text, each with the output that it shows."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


def apply(patch, file):
    lines = patch.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


def follow_tutorial(shell, folder, compares=True):
    """Returns what each command printed. That is as the page shows only on a quiet machine."""
    printed = {}
    for language, text in blocks(TUTORIAL, "console", "diff"):
        if language == "diff":
            apply(text, folder / "train.py")
            continue
        for command, excerpt in commands_in(text):
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
            else:
                printed[command] = shell(command, folder)
                assert_shows(printed[command], excerpt if compares else "")
    return printed


def record_python_example(shell, folder):
    """Records the page's program. Returns its other examples, which read that recording."""
    program, *readers = (text for _, text in blocks(PYTHON_GUIDE, "python"))
    (folder / "app.py").write_text(program)
    ((_, command),) = blocks(PYTHON_GUIDE, "sh")
    shell(command, folder)
    return readers
