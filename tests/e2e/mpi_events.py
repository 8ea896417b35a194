"""The MPI calls in finished traces, decoded from trace.proto's description without gpuprof."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

CALL_BEGIN, CALL_END, TRANSFER_START, TRANSFER_END, POLLS = 6, 7, 32, 33, 34
STACK, BYTES, TAG, NUMBER, RESULT, COUNT, PEER = 0, 3, 4, 5, 7, 10, 12
SEND, RECEIVE, COLLECTIVE, SYNCHRONISING = 1, 2, 3, 4


@dataclass
class Transfer:
    call: str
    starts: bool
    type: int
    communicator: int
    members: int
    blocking: bool
    bytes: int
    peer: int | None
    tag: int | None
    number: int | None


@dataclass
class Call:
    name: str
    has_stack: bool
    polls: int = 0  # How many calls it stands for, if they are folded.
    result: int | None = None  # None if it has no end.
    transfers: list[Transfer] = field(default_factory=list)


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def packed(chunks: list[bytes]) -> Iterator[int]:
    data, at = b"".join(chunks), 0
    while at < len(data):
        value, at = varint(data, at)
        yield value


def parse(data: bytes) -> dict[int, list[Any]]:
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = varint(data, at)
        size, at = varint(data, at) if key & 7 in (0, 2) else ({1: 8, 5: 4}[key & 7], at)
        fields[key >> 3].append(data[at : at + size] if key & 7 else size)
        at += size if key & 7 else 0
    return fields


def frames(path: Path) -> Iterator[dict[int, list[Any]]]:
    zstd, room = ctypes.CDLL("libzstd.so.1"), ctypes.create_string_buffer(4 << 20)
    data, at = path.read_bytes(), 12
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 4)
        payload, at = data[at + 20 : at + 20 + size], at + 20 + size
        yield parse(room[: zstd.ZSTD_decompress(room, len(room), payload, size)])


def column_values(column: dict[int, list[Any]]) -> Iterator[int]:
    deltas = (value >> 1 ^ -(value & 1) for value in packed(column[3]))
    return packed(column[2]) if column[2] else accumulate(deltas)


def events(path: Path) -> Iterator[tuple[int, int, dict[int, Any], dict[int, int]]]:
    """Each event's thread, kind, label and fields."""
    for frame in frames(path):
        labels = [{}] + [{k: v[0] for k, v in parse(label).items()} for label in frame[7]]
        table = parse(b"".join(frame[10]))
        shapes = list(zip(*(packed(table[n]) for n in (1, 2, 3)), strict=True))
        for track in map(parse, frame[11]):
            columns = {sum(c[1]): column_values(c) for c in map(parse, track[4])}
            for shape in packed(track[2]):
                kind, label, bits = shapes[shape - 1]
                fields = {n: next(values) for n, values in columns.items() if bits >> n & 1}
                yield sum(track[1]), kind, labels[label], fields


def calls(folder: Path, rank: int = 0) -> list[Call]:
    (path,) = folder.glob(f"rank{rank}-*.gprof")
    found, inside = [], {}
    for thread, kind, label, fields in events(path):
        if kind in (CALL_BEGIN, POLLS):
            assert thread not in inside, "calls nest"
            found.append(Call(label[1].decode(), STACK in fields, fields.get(COUNT, 0)))
            if kind == CALL_BEGIN:
                inside[thread] = found[-1]
        elif kind == CALL_END:
            inside.pop(thread).result = fields.get(RESULT, 0)
        elif kind in (TRANSFER_START, TRANSFER_END):
            call = inside[thread]
            described = label[35], label[36], label[37], 38 in label
            values = fields[BYTES], fields.get(PEER), fields.get(TAG), fields.get(NUMBER)
            call.transfers.append(Transfer(call.name, kind == TRANSFER_START, *described, *values))
    return found


def transfers(folder: Path, rank: int = 0) -> list[Transfer]:
    return [transfer for call in calls(folder, rank) for transfer in call.transfers]
