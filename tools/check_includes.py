#!/usr/bin/env python3
"""Checks that includes and forward declarations follow the layers below.

Usage: check_includes.py FILE..., with all sources, by their paths from the repository's root.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The guest's layers, lowest first. Each may include itself and those before it.
GUEST_LAYERS = (
    "collector/format/",
    "collector/setting",
    "collector/arch/",
    "collector/base/",
    "collector/channel/",
    "collector/files/",
    "collector/flight_recorder/",
    "collector/writer/",
    "inject/detect/",
    "inject/linking/",
    "inject/unwind/",
    "inject/host/",
    "inject/session/",
    "inject/python/",
    "inject/stacks/",
    "inject/accounting/",
    "inject/waits/",
    "inject/sampler/",
    "inject/cuda/",
    "inject/nccl/",
    "inject/nvtx/",
    "inject/mpi/",
    "inject/torch/",
    "inject/distributed/",
    "inject/lifecycle/",
)
# The same for the offline half.
OFFLINE_LAYERS = tuple(
    f"viewer-export/{name}/"
    for name in ["base", "model", "symbols", "input", "join", "job", "derive", "reports", "export"]
)
# What of the format is no encoding: the kinds and fields of events, and some utilities.
VOCABULARY = tuple(
    f"collector/format/{name}.h"
    for name in ("schema", "membership", "file", "index_map", "symbol_aliases")
)
# Only input/ sees a format's bytes. Others get the headers at its top, and not its folders.
ENCODINGS = re.compile(r"viewer-export/input/\w+/")
# For each folder, the first that matches: what it may include from the project.
ALLOWED = {
    **{layer: GUEST_LAYERS[: index + 1] for index, layer in enumerate(GUEST_LAYERS)},
    # Both the library and the gpuprof command are built with it, so it gets less than its layer.
    "inject/detect/": ("inject/detect/", "collector/format/"),
    # For a file that is in no layer yet.
    "collector/": ("collector/format/",),
    "inject/": ("collector/",),
    **{
        layer: OFFLINE_LAYERS[: index + 1]
        + (("collector/format/",) if layer == "viewer-export/input/" else VOCABULARY)
        for index, layer in enumerate(OFFLINE_LAYERS)
    },
    "viewer-export/": (),
    "tools/benchmarks/work/": (
        "tools/",
        "collector/arch/",
        "inject/cuda/buffer_pool.h",
        "inject/cuda/call_table.h",
    ),
    "tools/gpuprof": (
        "tools/gpuprof",
        "viewer-export/",
        *VOCABULARY,
        "collector/format/capture_request.h",
        "collector/setting",
        "inject/detect/",
    ),
    "tools/": (
        "tools/",
        "viewer-export/",
        "collector/format/",
        "collector/setting",
        "inject/detect/",
    ),
    "tests/": ("",),
}
PROJECT_FOLDERS = (*ALLOWED, ".")
# The preloaded library must not link libprotobuf, and the collector knows no event source.
GUEST = ("collector/", "inject/")
PROTOBUF = re.compile(r"google/protobuf/|\.pb\.h$")
SOURCES = re.compile(r"^(cuda|cupti|nvtx3|mpi|Python)")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
# At namespace level, where clang-format indents nothing.
DECLARATION = re.compile(r"(?:class|struct|union|enum class) (\w+)(?: : \w+)?;")
DEFINITION = re.compile(r"^(?:class|struct|union|enum class) (\w+)\b[^;(]*\{", re.MULTILINE)


def objection(file: str, header: str, quoted: bool) -> str:
    """Why `file` may not include `header`, or an empty string."""
    if file.startswith(GUEST) and PROTOBUF.search(header):
        return "the preloaded library cannot use libprotobuf"
    if file.startswith("collector/") and SOURCES.search(header):
        return "the collector must not know about event sources"
    if not quoted and not header.startswith(PROJECT_FOLDERS):
        return ""
    if ENCODINGS.match(header) and not file.startswith(("viewer-export/input/", "tests/")):
        return "only viewer-export/input/ may see how a format is encoded"
    allowed = next((rule for folder, rule in ALLOWED.items() if file.startswith(folder)), ())
    if ".." in header or not header.startswith(allowed):
        return f"it may include only {', '.join(allowed) or 'nothing'}, by paths from the root"
    return ""


def definitions(files: list[str]) -> dict[str, list[str]]:
    """The files that define each type."""
    homes: dict[str, list[str]] = {}
    for file in files:
        for name in DEFINITION.findall(Path(file).read_text()):
            homes.setdefault(name, []).append(file)
    return homes


def problems(file: str, homes: dict[str, list[str]]) -> Iterator[str]:
    for number, line in enumerate(Path(file).read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        if match and (reason := objection(file, match[2], quoted=match[1] == '"')):
            yield f"{file}:{number}: includes {match[2]}, but {reason}"
        # A type that the project does not define is a library's.
        if (match := DECLARATION.match(line)) and (places := homes.get(match[1])):
            reasons = [objection(file, place, quoted=True) for place in places]
            if all(reasons):
                yield f"{file}:{number}: declares {match[1]} of {places[0]}, but {reasons[0]}"


def main(files: list[str]) -> int:
    homes = definitions([file for file in files if not file.startswith("tests/")])
    found = [problem for file in files for problem in problems(file, homes)]
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
