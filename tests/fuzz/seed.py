#!/usr/bin/env python3
"""Usage: seed.py FOLDER TRACE...: fills FOLDER with first inputs for the trace reader's fuzzer."""

import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

FRAME_MAGIC = b"\xf7gpf"


def messages(trace: bytes) -> Iterator[bytes]:
    offset = 12
    while offset < len(trace):
        (size,) = struct.unpack_from("<I", trace, offset + 4)
        yield subprocess.check_output(["zstd", "-d"], input=trace[offset + 20 :][:size])
        offset += 20 + size


def main(folder: Path, traces: list[Path]) -> None:
    for trace in traces:
        content = trace.read_bytes()
        (folder / trace.name).write_bytes(content)
        (folder / f"{trace.stem}.messages").write_bytes(FRAME_MAGIC.join(messages(content)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
