"""NCCL itself. Without a GPU it makes no communicator, but annotates a call before refusing it."""

import functools
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from e2e.test_nccl import SITE_PLUGIN, calls
from support import BUILD, record, report, run, warnings

OLDEST = BUILD / "deps/oldest-nccl/nvidia/nccl/lib/libnccl.so.2"
CURRENT = Path(sysconfig.get_path("purelib")) / "nvidia/nccl/lib/libnccl.so.2"
TOOLKITS = BUILD / "deps/cuda/lib64/libnccl.so.2"

both_plugin_versions = pytest.mark.parametrize(
    "nccl",
    [
        pytest.param(CURRENT, id="torch"),
        pytest.param(
            TOOLKITS,
            id="toolkit",
            marks=pytest.mark.skipif(not TOOLKITS.exists(), reason="the toolkit has no NCCL"),
        ),
    ],
)


@pytest.mark.parametrize("nccl", [OLDEST, CURRENT], ids=["oldest", "current"])
def test_calls_have_their_sizes(out: Path, nccl: Path) -> None:
    script = f"""
from ctypes import CDLL, c_size_t
nccl, FLOAT32, FLOAT64 = CDLL("{nccl}"), 7, 8
nccl.ncclAllReduce(None, None, c_size_t(1000), FLOAT32, 0, None, None)
nccl.ncclAllGather(None, None, c_size_t(5), FLOAT32, None, None)
nccl.ncclBroadcast(None, None, c_size_t(7), FLOAT64, 0, None, None)
nccl.ncclSend(None, c_size_t(3), FLOAT64, 1, None, None)
nccl.ncclRecv(None, c_size_t(3), FLOAT32, 1, None, None)
"""
    record(out, [sys.executable, "-c", script])
    assert calls(out, "bytes", "number") == [
        ("ncclAllReduce", 4000, None),
        ("ncclAllGather", 20, None),
        ("ncclBroadcast", 56, None),
        ("ncclSend", 24, None),
        ("ncclRecv", 12, None),
    ]
    assert report(out, "mpi") == []
    assert "no known kernel" in warnings(out)
    assert "payloads" not in warnings(out)


@functools.cache
def private_functions(nccl: Path) -> dict[str, int]:
    """The distance of some functions that NCCL does not export from one that it does."""
    symbols = map(str.split, run(["nm", "--defined-only", nccl]).stdout.splitlines())
    addresses = {name: int(address, 16) for address, _, name in symbols}
    wanted = {
        "start_plugin": "_Z22ncclProfilerPluginInitP8ncclComm",
        "stop_plugin": "_Z26ncclProfilerPluginFinalizeP8ncclComm",
        "open_network_plugin": "_Z20ncclOpenNetPluginLibPKc",
    }
    return {key: addresses[name] - addresses["ncclGetVersion"] for key, name in wanted.items()}


def with_plugin(nccl: Path, before: str = "", after: str = "") -> list[object]:
    """A command that has NCCL load and start its plugin, and then ask for an all-reduce.

    Each 32-bit word of its communicator holds its own index.
    """
    script = f"""
import ctypes, os
from array import array
from ctypes import CDLL, CFUNCTYPE, c_size_t, c_void_p
nccl = CDLL("{nccl}")
anchor = ctypes.cast(nccl.ncclGetVersion, c_void_p).value
for name, distance in {private_functions(nccl)}.items():
    globals()[name] = CFUNCTYPE(c_void_p, c_void_p)(anchor + distance)
words = array("I", range(1 << 20))
communicator = c_void_p(words.buffer_info()[0])
nccl.ncclGroupStart(), nccl.ncclGroupEnd()
{before}
start_plugin(communicator)
nccl.ncclAllReduce(None, None, c_size_t(1), 7, 0, communicator, None)
{after}
"""
    return [sys.executable, "-c", script]


@both_plugin_versions
@pytest.mark.parametrize("before", ["", "start_plugin(communicator), stop_plugin(communicator)"])
def test_the_plugin_is_told_the_size(out: Path, nccl: Path, before: str) -> None:
    command = with_plugin(nccl, before, after="os.system('env')")
    # Or else the process would have the communicator's rank.
    result = record(out, command, GPROF_RANK_FROM="RANK", RANK=0)
    assert "NCCL_PROFILER_PLUGIN" not in result.stdout
    [(_, communicator, size)] = calls(out, "communicator", "communicator_size")
    # NCCL's communicator has its hash, its rank and its size in a row.
    assert size == (int(communicator, 16) & 0xFFFFFFFF) + 3


@both_plugin_versions
@pytest.mark.parametrize("way", ["variable", "python", "file", "search", "network", "linked"])
def test_a_sites_plugin_is_not_displaced(out: Path, tmp_path: Path, nccl: Path, way: str) -> None:
    shutil.copy(SITE_PLUGIN, tmp_path / "libnccl-profiler.so")
    (tmp_path / "nccl.conf").write_text(f"NCCL_PROFILER_PLUGIN={SITE_PLUGIN}\n")
    variables, before = {
        "variable": ({"NCCL_PROFILER_PLUGIN": SITE_PLUGIN}, ""),
        "python": ({}, f"os.environ.setdefault('NCCL_PROFILER_PLUGIN', '{SITE_PLUGIN}')"),
        "file": ({"NCCL_CONF_FILE": tmp_path / "nccl.conf"}, ""),
        "search": ({"LD_LIBRARY_PATH": tmp_path}, ""),
        "network": ({}, f"open_network_plugin(b'{SITE_PLUGIN}')"),
        "linked": (
            {"NCCL_PROFILER_PLUGIN": "STATIC_PLUGIN"},
            f"CDLL('{SITE_PLUGIN}', ctypes.RTLD_GLOBAL)",
        ),
    }[way]
    command = with_plugin(nccl, before)
    alone = run(command, **variables).stdout
    if way == "network" and not alone:
        pytest.skip("before 2.28, NCCL does not look in its network plugin")
    assert record(out, command, **variables).stdout == alone == "site plugin\n"
