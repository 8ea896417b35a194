#!/usr/bin/env python3
"""Sorts C++ sources into groups that can each be compiled as one translation unit.

Most of a file's compile time goes to its headers and their templates, which a group pays for once.
Two files share a group only if neither declares for itself a name that the other can already see
at namespace scope. So each name keeps its meaning, and authors need not keep their names apart.
A name that a macro declares is not seen: if that causes a redefinition, rename one of the two. A
file that defines a macro, or has `using namespace` or `using enum` at its top level, stays alone.

Usage: unity.py FILE..., from the repository's root. It prints a group on each line, and last the
files that the grouping depends on.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

GROUP_SIZE = 32
INCLUDE_FOLDERS = (Path(), Path("build"), Path("build/tools/generated"))
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# These reach to the end of the translation unit, whatever the names.
UNSHARABLE = re.compile(r"^(#\s*(define|undef|pragma)\b|using (namespace|enum) )", re.MULTILINE)
NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\])*" | (?<!\w)'(?:\\.|[^'\\])*'
    | ^\#(?:\\\n|[^\n])* | \[\[.*?\]\]""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
NAMESPACE = re.compile(r"(inline )?namespace[\w: ]*|extern")
ALIAS = re.compile(r"using [\w:]+::(\w+)|namespace (\w+) = [\w:]+")
NEXT_DECLARATOR = re.compile(r", (?=\w+ = )")
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
DECLARED = re.compile(r"([\w:]*\w)\s*(?:[(=\[]|:(?!:)|\bfinal\b|$)")


@functools.cache
def includes_of(file: Path) -> list[Path]:
    names = INCLUDE.findall(file.read_text())
    places = [folder / name for name in names for folder in (file.parent, *INCLUDE_FOLDERS)]
    return [Path(os.path.normpath(place)) for place in places if place.is_file()]


def reached_from(files: Iterable[Path]) -> set[Path]:
    """The files, and the project's headers that they include, however indirectly."""
    reached = set(files)
    pending = list(reached)
    while pending:
        found = set(includes_of(pending.pop())) - reached
        reached |= found
        pending += found
    return reached


@dataclass
class Declaration:
    head: str  # Its text, up to its body.
    namespaces: list[str]  # The named ones around it, outermost first.
    is_in_unnamed_namespace: bool

    @functools.cached_property
    def name(self) -> str:
        """It is empty for a member's definition, a macro such as TEST, and an assertion."""
        if re.search(r"(?<!::)\boperator\b", self.head):
            return "operator"
        if alias := ALIAS.fullmatch(self.head):
            return alias[1] or alias[2]
        head = self.head
        while TEMPLATE_ARGUMENTS.search(head):
            head = TEMPLATE_ARGUMENTS.sub("", head)
        found = DECLARED.search(head)
        name = found[1] if found else ""
        return "" if "::" in name or name.isupper() or name in ("catch", "static_assert") else name

    def qualified_names(self) -> list[str]:
        """Each name that it hides or overloads, from the global one to its own."""
        depths = range(len(self.namespaces) + 1)
        return ["::".join([*self.namespaces[:depth], self.name]) for depth in depths]


def declarations(file: Path) -> Iterator[Declaration]:
    """Those at namespace scope, with the values of unscoped enumerations."""
    scopes: list[str] = []  # The text before each open brace.
    for text, end in re.findall(r"([^{};]*)([{};])", NOT_CODE.sub(" ", file.read_text())):
        text = " ".join(text.split())
        bodies = [scope for scope in scopes if not NAMESPACE.fullmatch(scope)]
        heads = []
        if not bodies and not (end == "{" and NAMESPACE.fullmatch(text)):
            heads = NEXT_DECLARATOR.split(text) if re.match(r"[^(]* = ", text) else [text]
        elif len(bodies) == 1 and re.match(r"enum\b(?! class)", bodies[0]):
            heads = text.split(",")
        for head in heads:
            named = " ".join(scope[10:] for scope in scopes if scope.startswith("namespace "))
            yield Declaration(head.strip(), re.findall(r"\w+", named), "namespace" in scopes)
        if end == "{":
            scopes.append(text)
        elif end == "}" and scopes:
            scopes.pop()


@functools.cache
def header_names(header: Path) -> set[str]:
    return {declaration.qualified_names()[-1] for declaration in declarations(header)}


@dataclass
class Group:
    files: list[Path]
    public: set[str] = field(default_factory=set)  # The qualified names that its headers declare.
    local: dict[str, str] = field(default_factory=dict)  # Its other names, with their meanings.
    hidden: set[str] = field(default_factory=set)  # The qualified names that those would hide.

    def accepts(self, other: "Group") -> bool:
        return (
            len(self.files) + len(other.files) <= GROUP_SIZE
            and self.public.isdisjoint(other.hidden)
            and other.public.isdisjoint(self.hidden)
            and all(self.local.get(name, means) == means for name, means in other.local.items())
        )

    def add(self, other: "Group") -> None:
        self.files += other.files
        self.public |= other.public
        self.local |= other.local
        self.hidden |= other.hidden


def group_of(file: Path) -> Group:
    group = Group([file])
    for header in reached_from([file]) - {file}:
        group.public |= header_names(header)
    for found in declarations(file):
        names = found.qualified_names()
        if found.name and (found.is_in_unnamed_namespace or names[-1] not in group.public):
            is_alias = ALIAS.fullmatch(found.head)
            group.local[found.name] = found.head.replace(" ::", " ") if is_alias else str(file)
            group.hidden.update(names)
    return group


def groups_of(files: Iterable[Path]) -> list[list[Path]]:
    groups: list[Group] = []
    alone = []
    for file in sorted(files):
        if file.suffix != ".cc" or UNSHARABLE.search(file.read_text()):
            alone.append([file])
            continue
        new = group_of(file)
        if host := next((group for group in groups if group.accepts(new)), None):
            host.add(new)
        else:
            groups.append(new)
    return [group.files for group in groups] + alone


if __name__ == "__main__":
    sources = [Path(os.path.relpath(argument)) for argument in sys.argv[1:]]
    for line in [*groups_of(sources), sorted(reached_from(sources))]:
        print(*line, sep="|")
