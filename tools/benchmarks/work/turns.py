"""A program's side of `tools/bench programs`: it works only when it is given a turn."""

from collections.abc import Iterator


def turns() -> Iterator[int]:
    """The number of steps of each turn. Asking for the next one reports this one as done."""
    with open("go") as go, open("done", "w") as done:
        for line in go:
            yield int(line)
            print(file=done, flush=True)
