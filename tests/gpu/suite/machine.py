"""The packed folder, and the means to build and run programs on this machine."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

PACK = Path(__file__).resolve().parent.parent
PROBE = PACK / "lib/libprobe.so"
TORCH_WORK = [sys.executable, PACK / "programs/torch_work.py"]
# The stand-ins execute nothing, so they are told how long each kernel takes.
SPIN_TIMES = "spin_20ms=20000000,spin_500ms=500000000,spin_30s=30000000000"

Rows = list[dict[str, Any]]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def find_gpu() -> str:
    """The name of the first GPU and its driver's CUDA version. Raises Skipped without one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Skipped("no GPU: the NVIDIA driver (libcuda.so.1) is not installed") from None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if error := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise Skipped(f"no GPU: the driver gave error {error}")
    if b"Stand-in" in name.value:
        raise Skipped("no GPU: the driver on the library path is the stand-in")
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()}, driver for CUDA {version.value}"


class Machine:
    def __init__(self, scratch: Path, standins: Optional[Path]) -> None:
        self.scratch = scratch
        self.standins = standins
        self.fixtures = scratch / "fixtures"
        self.fixtures.mkdir()
        # Long enough for CUDA to start, in seconds.
        self.window = 1.0 if standins else 5.0

    @cached_property
    def nvcc(self) -> str:
        home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        found = shutil.which("nvcc", path=f"{os.environ['PATH']}:{home / 'bin'}")
        if found is None:
            raise Failed("nvcc is neither on the PATH nor in CUDA_HOME")
        return found

    @cached_property
    def cuda_major(self) -> int:
        return int(re.findall(r"release (\d+)", self.output([self.nvcc, "--version"]))[0])

    def cupti(self, major: Optional[int] = None) -> Path:
        """The packed CUPTI, by default the one that matches the compiler."""
        name = f"libcupti.so.{major or self.cuda_major}"
        if self.standins:
            return Path(f"{self.standins}{'12' if major == 12 else ''}") / name
        return PACK / "cupti" / name

    def program(self, name: str) -> Path:
        """Compiled here, so that it suits this driver and GPU. On a GPU, cudart is static."""
        binary = self.scratch / name
        if not binary.exists():
            target = ["-cudart", "shared"] if self.standins else ["-arch=native"]
            probe = [PROBE, f"-Xlinker=-rpath={PROBE.parent}"] if name == "experiments" else []
            source = PACK / f"programs/{name}.cu"
            flags = ["-std=c++17", "-O2", "-g", f"-I{PACK / 'include'}", "-ldl"]
            self.output([self.nvcc, "-o", binary, source, *flags, *target, *probe])
        return binary

    def environment(self, **variables: object) -> dict[str, str]:
        ours = ("GPROF_", "STANDIN_", "LD_PRELOAD", "CUDA_INJECTION", "NVTX_INJECTION")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        if self.standins:
            kept |= {"LD_LIBRARY_PATH": str(self.standins), "STANDIN_KERNEL_NS": SPIN_TIMES}
        return kept | {name: str(value) for name, value in variables.items() if value is not None}

    def run(
        self, command: list[Any], timeout: float = 180, **variables: object
    ) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [str(word) for word in command],
            env=self.environment(**variables),
            cwd=self.scratch,
            timeout=timeout,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def output(self, command: list[Any], **variables: Any) -> str:
        result = self.run(command, **variables)
        if result.returncode != 0:
            raise Failed(f"{command[0]} ended with {result.returncode}: {result.stderr[-1500:]}")
        for line in result.stderr.splitlines():
            if line.startswith("gprof:"):
                print(f"    {line}")
        return result.stdout

    def preload(self, folder: str) -> dict[str, Any]:
        """The variables that record to a folder of that name."""
        library = PACK / "lib/libgprof.so"
        return {"LD_PRELOAD": library, "GPROF_OUTPUT": folder, "GPROF_CUPTI": self.cupti()}

    def gpuprof(self, *arguments: str) -> str:
        return self.output([PACK / "bin/gpuprof", *arguments], LD_LIBRARY_PATH=PACK / "bin/lib")

    def report(self, folder: str, name: str) -> Rows:
        return list(
            json.loads(self.gpuprof("summary", folder, "--report", name, "--format", "json"))
        )

    def info(self, folder: str) -> Rows:
        return list(json.loads(self.gpuprof("info", folder, "--format", "json")))

    @cached_property
    def has_torch(self) -> bool:
        code = "import torch; assert torch.cuda.is_available()"
        return not self.standins and self.run([sys.executable, "-c", code]).returncode == 0

    def require_torch(self) -> None:
        if self.standins:
            raise Skipped("PyTorch does not run on the stand-ins")
        if not self.has_torch:
            raise Skipped(f"{sys.executable} has no PyTorch that sees the GPU")
