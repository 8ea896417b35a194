// Records where tasks await, since a suspended task is in no thread's stack.
//
// Whatever a coroutine of asyncio's awaits, it ends up suspended in the iterator of a future. We
// note when that yields. The interpreter frees it as the await ends, also by a timeout, and the
// coroutine's frames are then on the thread again. Nothing of asyncio is wrapped until a range has
// begun in a task. A greenlet of gevent's is suspended in its switch to the hub.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kAwaitHooks;

// For the hook on dlsym, by which the interpreter starts each extension module.
void WatchForGreenlets(void* library, const char* symbol);

}  // namespace gpuprof
