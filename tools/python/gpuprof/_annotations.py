"""Ranges and captures: calls into the preloaded library, in inject/nvtx/api_hooks.cc."""

from __future__ import annotations

import ctypes
import functools
import inspect
import numbers
import struct
import sys
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# The values of nvtxPayloadType_t.
NO_PAYLOAD, UNSIGNED, SIGNED, DOUBLE = 0, 1, 2, 3

# PyDLL holds the GIL through a call, so that a range gives no other thread a turn.
PROCESS = ctypes.PyDLL(None)


def exported(name: str, *parameters: type[Any]) -> Callable[..., None]:
    """A function of the library, or one that does nothing if that is not preloaded."""
    function = getattr(PROCESS, name, None)
    if function is None:
        return lambda *arguments: None
    function.argtypes, function.restype = parameters, None
    return cast(Callable[..., None], function)


push = exported("gprof_range_push", ctypes.c_char_p, ctypes.c_int32, ctypes.c_uint64)
pop = exported("gprof_range_pop")
begin_capture = exported("gprof_capture_begin")
end_capture = exported("gprof_capture_end")


def is_being_compiled() -> bool:
    """Whether torch.compile is tracing the caller. It cannot trace a call of the library, which
    would therefore split its graph, and only when the program is profiled."""
    ask = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)
    return ask is not None and bool(ask())


def typed_bits(payload: object) -> tuple[int, int]:
    if payload is None:
        return NO_PAYLOAD, 0
    if isinstance(payload, (int, numbers.Integral)):
        whole = int(payload)
        if not -(1 << 63) <= whole < 1 << 64:
            raise OverflowError(f"the payload {whole} does not fit in 64 bits")
        return (SIGNED if whole < 1 << 63 else UNSIGNED), whole % (1 << 64)
    if isinstance(payload, numbers.Real):
        return DOUBLE, struct.unpack("Q", struct.pack("d", payload))[0]
    # Converting a tensor would wait for the GPU, so that is left to the caller.
    raise TypeError(f"a payload is an int or a float, not {type(payload).__name__}")


class Block:
    """A context manager that can decorate too. It keeps no state, so tasks may share one."""

    __slots__ = ()

    def __enter__(self) -> None:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"gpuprof.{type(self).__name__} cannot decorate a generator, whose work is done "
                "after the call returns; put `with` around the loop that consumes it"
            )

        def call(*arguments: Any, **keywords: Any) -> Any:
            if is_being_compiled():
                return function(*arguments, **keywords)
            with self:
                return function(*arguments, **keywords)

        async def await_(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        wrapper = await_ if inspect.iscoroutinefunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))


class range(Block):
    """An NVTX range around a block, or each call of a function.

    It belongs to the thread or asyncio task that enters it, so it may span an `await`. The payload
    is a number that tells instances apart, such as a request's id.
    """

    __slots__ = ("_name", "_payload")

    def __init__(self, name: str, payload: SupportsFloat | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError('a range needs a name, as in `@gpuprof.range("step")`')
        self._name, self._payload = name, payload

    def __enter__(self) -> None:
        if not is_being_compiled():
            text = self._name.encode(errors="backslashreplace").replace(b"\0", b"\\x00")
            push(text, *typed_bits(self._payload))

    def __exit__(self, *exception: object) -> None:
        if not is_being_compiled():
            pop()


class capture(Block):
    """Under `gpuprof record --capture profiler-api`, records while a block or a function runs.

    Captures may nest or overlap: recording goes on until the last one ends.
    """

    __slots__ = ()

    def __enter__(self) -> None:
        if not is_being_compiled():
            begin_capture()

    def __exit__(self, *exception: object) -> None:
        if not is_being_compiled():
            end_capture()
