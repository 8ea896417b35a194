"""Prints the figures, and keeps count of the targets."""

from dataclasses import dataclass, field
from typing import Optional


def readable(value: float, unit: str) -> str:
    scales = {"ns": [(1e9, "s"), (1e6, "ms"), (1e3, "us")], "bytes": [(1e6, "MB"), (1e3, "kB")]}
    size, name = next((s for s in scales.get(unit, []) if abs(value) >= s[0]), (1, unit))
    number = value / size
    digits = 0 if abs(number) >= 100 else 1 if abs(number) >= 10 else 2
    return f"{number:.3f}x" if unit == "x" and number < 2 else f"{number:.{digits}f} {name}"


@dataclass
class Sheet:
    runs: int
    events: int  # How many a sustained measurement takes.
    missed: list[str] = field(default_factory=list)
    _title: str = ""

    def title(self, text: str) -> None:
        self._title = text
        print(f"\n{text}", flush=True)

    def row(self, name: str, value: float, unit: str, note: str = "") -> None:
        print(f"  {name:<44}{readable(value, unit):>12}   {note}".rstrip(), flush=True)

    def peer_row(self, name: str, value: Optional[float], own: float, unit: str) -> None:
        if value is not None:
            self.row(name, value, unit, f"{value / own:.1f} times gpuprof's")

    def target(self, text: str, value: float, most: Optional[float]) -> None:
        """`most` is None if it comes from a peer that is absent."""
        verdict = "NOT MEASURED" if most is None else "met" if value <= most else "MISSED"
        print(f"  target: {text}: {verdict}", flush=True)
        if verdict != "met":
            self.missed.append(f"{self._title}: {text}")

    def target_against(self, peer: str, value: Optional[float], own: float, times: float) -> None:
        self.target(f"1/{times} of {peer}'s or less", own, value and value / times)
