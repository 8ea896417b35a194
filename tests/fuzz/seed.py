#!/usr/bin/env python3
"""Usage: seed.py TARGET FOLDER: fills FOLDER with first inputs for one of the fuzzers."""

import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "data"
FRAME_MAGIC = b"\xf7gpf"


def messages(trace: bytes) -> Iterator[bytes]:
    offset = 12
    while offset < len(trace):
        (size,) = struct.unpack_from("<I", trace, offset + 4)
        yield subprocess.check_output(["zstd", "-d"], input=trace[offset + 20 :][:size])
        offset += 20 + size


def traces() -> Iterator[bytes]:
    for file in sorted(DATA.glob("format-*/*.gprof")):
        yield file.read_bytes()
        yield FRAME_MAGIC.join(messages(file.read_bytes()))


def eh_frame_of_libc() -> bytes:
    libc = subprocess.check_output(["cc", "-print-file-name=libc.so.6"], text=True).strip()
    with tempfile.NamedTemporaryFile() as copy:
        subprocess.check_call(["objcopy", "-Obinary", "-j.eh_frame", libc, copy.name])
        return Path(copy.name).read_bytes()


def unwind_tables() -> Iterator[bytes]:
    """Tables of one function each, from those of libc's FDEs that have a byte not seen before."""
    section = eh_frame_of_libc()
    cies: dict[int, bytes] = {}
    seen: set[tuple[int, int]] = set()
    offset = 0
    while size := struct.unpack_from("<I", section, offset)[0]:
        entry = section[offset : offset + 4 + size]
        (back,) = struct.unpack_from("<I", entry, 4)
        if back == 0:
            cies[offset] = entry
        elif new := {(offset + 4 - back, byte) for byte in entry[17:] if byte < 0x40} - seen:
            seen |= new
            cie = cies[offset + 4 - back]
            (code_size,) = struct.unpack_from("<I", entry, 12)
            # The function starts where the header does, and its last byte is looked up.
            fde = 20 + len(cie)
            header = struct.pack("<4BiIii", 1, 0x1B, 0x03, 0x3B, 16, 1, 0, fde)
            entry = struct.pack("<IIi", size, len(cie) + 4, -fde - 8) + entry[12:]
            yield struct.pack("<H", min(code_size - 1, 0xFFFF)) + header + cie + entry
        offset += 4 + size


def settings() -> list[bytes]:
    """A line's first byte picks the variable."""
    values = b"1 0 2.5s 100ms 10M 1G +cuda-all,-cpu nvtx:step 0,4-7 manual out/%r ~/x".split()
    return [b"\n".join(bytes([index]) + value for index in range(32)) for value in values]


SEEDS: dict[str, Callable[[], Iterable[bytes]]] = {
    "nvtx_payload": lambda: [random.Random(seed).randbytes(400) for seed in range(20)],
    "settings": settings,
    "spool_reader": lambda: [bytes(4096)],  # It takes zeros for a valid spool.
    "trace_reader": traces,
    "unwind_table": unwind_tables,
}


def main(target: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
