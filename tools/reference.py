#!/usr/bin/env python3
"""Writes the pages of docs/reference that come from the program's own tables.

Usage: reference.py [FOLDER], after tools/build. Run it after changing a command or a setting:
tests/e2e/test_docs.py fails while the pages are stale.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
GPUPROF = ROOT / "build/bin/gpuprof"
NOTICE = "<!-- tools/reference.py writes this page. -->"

COMMANDS_OPENING = """\
`gpuprof COMMAND --help` gives a command's options, with examples. Results go to stdout and warnings
to stderr. The exit status is 1 for unusable input or a failed output, and 2 for wrong usage.
`record` passes on the program's own status."""

SETTINGS_OPENING = """\
Each variable is also an option of `gpuprof record`, so `GPROF_KEEP_LAST` is `--keep-last`. Write
times as `500ms` or `2m`, sizes as `4G`, and ranks as `0,4-7`. `gpuprof record` refuses a bad value,
while a plain preload warns and uses the default."""


class Option(NamedTuple):
    usage: str  # "-o,--output DIR"
    help: str

    @property
    def flags(self) -> list[str]:
        return self.usage.split()[0].split(",")


class Command(NamedTuple):
    purpose: str
    options: list[Option]


def gpuprof(*arguments: str, **variables: str) -> str:
    """What it prints, with no settings but `variables`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GPROF_", "LD_PRELOAD"))}
    result = subprocess.run(
        [GPUPROF, *arguments], env=kept | variables, capture_output=True, text=True, check=False
    )
    return result.stdout + result.stderr


def entries(text: str, heading: str) -> list[Option]:
    """The rows under a heading of the help. A long usage has its text on the next line."""
    block = re.search(rf"^{heading}:\n((?: .*\n)+)", text, re.M)
    rows = re.findall(r"^  (\S.*?)(?:\s{2,}(\S.*))?$", block[1] if block else "", re.M)
    return [Option(usage, words) for usage, words in rows if "--help" not in usage]


def commands() -> dict[str, Command]:
    """By name. The program itself has the name ""."""
    found = {}
    for name in ["", *(entry.usage for entry in entries(gpuprof("--help"), "Subcommands"))]:
        text = gpuprof(*name.split(), "--help")
        found[name] = Command(text.split("\nUsage: ")[0], entries(text, "Options"))
    return found


def settings(record: Command) -> dict[str, Option]:
    """The options of `record` by their variables, which the answer to an unknown one lists."""
    answer = gpuprof("record", "--", "true", GPROF_UNKNOWN="1").split("the settings are ")[1]
    options = {flag: option for option in record.options for flag in option.flags}
    return {
        variable: options["--" + variable.removeprefix("GPROF_").lower().replace("_", "-")]
        for variable in re.findall(r"GPROF_\w+", answer)
    }


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in r) + " |" for r in lines)


def prose(text: str) -> str:
    return re.sub(r"([*<])", r"\\\1", text)


def commands_page(found: dict[str, Command]) -> str:
    rows = [[f"`{name}`", prose(command.purpose)] for name, command in found.items() if name]
    listing = table(["command", "purpose"], rows)
    return "\n\n".join(["# Commands", NOTICE, COMMANDS_OPENING, listing]) + "\n"


def settings_page(record: Command) -> str:
    rows = [[f"`{name}`", prose(option.help)] for name, option in settings(record).items()]
    listing = table(["variable", "meaning"], rows)
    return "\n\n".join(["# Settings", NOTICE, SETTINGS_OPENING, listing]) + "\n"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs/reference"
    found = commands()
    (folder / "commands.md").write_text(commands_page(found))
    (folder / "settings.md").write_text(settings_page(found["record"]))


if __name__ == "__main__":
    main()
