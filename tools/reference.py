#!/usr/bin/env python3
"""Writes the pages of docs/reference that come from the program's own tables.

Usage: reference.py [FOLDER], after tools/build. Run it after changing a command, an option or a
setting: tests/e2e/test_docs.py fails while the pages are stale.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
GPUPROF = ROOT / "build/bin/gpuprof"
NOTICE = "<!-- tools/reference.py writes this page from gpuprof's help. Do not edit it. -->"

COMMANDS_OPENING = """\
Results go to stdout and warnings to stderr. The exit status is 0 on success, even with warnings.
It is 1 if no input is usable or the output fails, and 2 for wrong usage. An option that is
shown with `...` may be repeated."""

SETTINGS_OPENING = """\
Each setting is a variable for the preloaded library, and also an option of `gpuprof record`.
Values ignore letter case and surrounding spaces, unless they are paths or names. A path may
start with `~/`.

`gpuprof record` refuses a bad value before the program starts. Under a plain preload, a bad value
or a misspelt name gives a warning, and the program runs on with the default."""


class Option(NamedTuple):
    usage: str  # "-o,--output DIR"
    help: str

    @property
    def flags(self) -> list[str]:
        return self.usage.split()[0].split(",")


class Command(NamedTuple):
    purpose: str
    usage: str
    options: list[Option]  # Positional arguments come first.
    examples: list[str]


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
        purpose, usage = text.split("\nUsage: ")
        found[name] = Command(
            purpose,
            usage.splitlines()[0],
            entries(text, "Positionals") + entries(text, "Options"),
            re.findall(r"^(?:Example| +or): (.*)", text, re.M),
        )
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


def option_table(options: list[Option]) -> str:
    rows = [[f"`{o.usage.removesuffix(' REQUIRED')}`", prose(o.help)] for o in options]
    return table(["argument", "meaning"], rows)


def commands_page(found: dict[str, Command]) -> str:
    parts = ["# Commands", NOTICE, COMMANDS_OPENING]
    for name, command in found.items():
        parts += [f"## gpuprof {name}".strip(), prose(command.purpose).rstrip(".") + "."]
        if command.examples:
            parts.append("\n".join(["```sh", *command.examples, "```"]))

        # Each option is explained in one place.
        if name == "record":
            repeated = list(settings(command).values())
            pointer = "It also has an option for each [setting](settings.md)."
        else:
            lender = found["summary"].options if name != "summary" else []
            repeated = [option for option in command.options if option in lender]
            flags = ", ".join(f"`{option.flags[-1]}`" for option in repeated)
            pointer = f"It takes these arguments of [`summary`](#gpuprof-summary): {flags}."
        if own := [option for option in command.options if option not in repeated]:
            parts.append(option_table(own))
        if repeated:
            parts.append(pointer)
    return "\n\n".join(parts) + "\n"


def settings_page(record: Command) -> str:
    options = settings(record)
    # All get a bad value at once, so the program is refused and each says what it expects.
    refusals = gpuprof("record", "--", "true", **dict.fromkeys(options, "?"))
    accepted = dict(re.findall(r"(GPROF_\w+)=\? is not valid: expected (.*)", refusals))
    rows = [
        [f"`{name}`", f"`{o.flags[-1]}`", prose(o.help), prose(accepted.get(name, "text"))]
        for name, o in options.items()
    ]
    listing = table(["variable", "option", "meaning", "value"], rows)
    return "\n\n".join(["# Settings", NOTICE, SETTINGS_OPENING, listing]) + "\n"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs/reference"
    found = commands()
    (folder / "commands.md").write_text(commands_page(found))
    (folder / "settings.md").write_text(settings_page(found["record"]))


if __name__ == "__main__":
    main()
