#!/usr/bin/env python3
"""Checks that #include lines follow the direction in docs/architecture.md.

Usage: check_includes.py FILE..., with paths from the repository's root.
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
    "inject/session/",
    "inject/python/",
    "inject/stacks/",
    "inject/waits/",
    "inject/sampler/",
    "inject/cuda/",
    "inject/nccl/",
    "inject/nvtx/",
    "inject/mpi/",
    "inject/torch/",
    "inject/lifecycle/",
)
# For each folder, the first that matches: what it may include from the project.
ALLOWED = {
    **{layer: GUEST_LAYERS[: index + 1] for index, layer in enumerate(GUEST_LAYERS)},
    # Both the library and the gpuprof command are built with it, so it gets less than its layer.
    "inject/detect/": ("inject/detect/", "collector/format/"),
    # For a file that is in no layer yet.
    "collector/": ("collector/format/",),
    "inject/": ("collector/",),
    "viewer-export/": ("viewer-export/", "collector/format/"),
    "tools/benchmarks/work/": (
        "tools/",
        "collector/arch/",
        "inject/cuda/buffer_pool.h",
        "inject/cuda/call_table.h",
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


def objection(file: str, header: str, quoted: bool) -> str:
    """Why `file` may not include `header`, or an empty string."""
    if file.startswith(GUEST) and PROTOBUF.search(header):
        return "the preloaded library cannot use libprotobuf"
    if file.startswith("collector/") and SOURCES.search(header):
        return "the collector must not know about event sources"
    if not quoted and not header.startswith(PROJECT_FOLDERS):
        return ""
    allowed = next((rule for folder, rule in ALLOWED.items() if file.startswith(folder)), ())
    if ".." in header or not header.startswith(allowed):
        return f"it may include only {', '.join(allowed) or 'nothing'}, by paths from the root"
    return ""


def problems(file: str) -> Iterator[str]:
    for number, line in enumerate(Path(file).read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        if match and (reason := objection(file, match[2], quoted=match[1] == '"')):
            yield f"{file}:{number}: includes {match[2]}, but {reason}"


def main(files: list[str]) -> int:
    found = [problem for file in files for problem in problems(file)]
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
