// Records where asyncio's tasks await, since a suspended task is in no thread's stack.
//
// Whatever a coroutine awaits, it ends up suspended in the iterator of a future. We note when that
// yields. The interpreter frees it as the await ends, also by a timeout, and the coroutine's frames
// are then on the thread again. Nothing is wrapped until a range has begun in a task.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kAsyncioHooks;

}  // namespace gpuprof
