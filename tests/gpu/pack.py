#!/usr/bin/env python3
"""Packs what the GPU tests need into one folder, after tools/build.

On the GPU machine, `python3 FOLDER/suite` runs them. It needs nvcc, and nothing from a network.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build"
LIMIT_BYTES = 60 * 10**6
# glibc's parts must match the other machine's loader, so they stay behind.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|util|resolv)\.so")


def libraries_of(program: Path) -> list[Path]:
    listing = subprocess.check_output(["ldd", program], text=True)
    paths = map(Path, re.findall(r"=> (/\S+)", listing))
    return [path for path in paths if not GLIBC.match(path.name)]


def pack(folder: Path) -> None:
    cuda = BUILD / "deps/cuda"
    cupti13 = [*cuda.glob("lib*/libcupti.so.13"), *cuda.glob("extras/CUPTI/lib*/libcupti.so.13")]
    files = {
        "bin": [BUILD / "bin/gpuprof"],
        "bin/lib": libraries_of(BUILD / "bin/gpuprof"),
        "lib": [BUILD / "lib/libgprof.so", BUILD / "gpu/libprobe.so"],
        "cupti": [cupti13[0], BUILD / "deps/cuda12/nvidia/cuda_cupti/lib/libcupti.so.12"],
    }
    trees = {
        "suite": HERE / "suite",
        "programs": HERE / "programs",
        "include/nvtx3": cuda / "include/nvtx3",
    }
    for name, sources in files.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for source in sources:
            shutil.copy(source, folder / name)
    for name, source in trees.items():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, folder / name, ignore=ignore, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=BUILD / "gpu-suite")
    folder = parser.parse_args().folder
    for needed in ("bin/gpuprof", "lib/libgprof.so", "gpu/libprobe.so"):
        if not (BUILD / needed).exists():
            sys.exit(f"build/{needed} is missing: run tools/build first")
    pack(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if size > LIMIT_BYTES:
        sys.exit(f"{folder} holds {size / 1e6:.0f} MB, over the limit of {LIMIT_BYTES / 1e6:.0f}")
    print(f"Packed {size / 1e6:.0f} MB. On the GPU machine: python3 {folder.name}/suite")


if __name__ == "__main__":
    main()
