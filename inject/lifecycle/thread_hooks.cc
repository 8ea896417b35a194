// Hooks that follow the program's threads from their first instruction.
//
// pthread_exit and cancellation unwind through these frames with libc's own unwinder, which cannot
// work with our private C++ runtime. So this file is compiled without exception support.
#include <threads.h>

#include "collector/base/own_thread.h"
#include "inject/linking/hook.h"
#include "inject/sampler/signal_mask.h"
#include "inject/session/threads.h"

GPROF_INTERPOSES(pthread_create)
GPROF_INTERPOSES(thrd_create)

namespace gpuprof {
namespace {

size_t StackBytes(const pthread_attr_t* attributes) {
  size_t bytes = 0;
  if (attributes != nullptr) {
    pthread_attr_getstacksize(attributes, &bytes);
  } else {
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &bytes);
    pthread_attr_destroy(&defaults);
  }
  return bytes;
}

template <typename Result>
Result RunThread(void* slot) {
  ThreadSlot& thread = *static_cast<ThreadSlot*>(slot);
  EnterThread(thread);
  return reinterpret_cast<Result (*)(void*)>(thread.routine)(thread.argument);
}

// `create` takes a routine and its argument, and returns 0 on success.
template <typename Result, typename Create>
int CreateThread(Create create, const pthread_attr_t* attributes, Result (*routine)(void*),
                 void* argument) {
  ThreadSlot* thread = OwnThread::IsBeingStarted() ? nullptr : ReserveThread();
  // The new thread inherits the mask that the program believes in.
  const RevealedSignalMask mask;
  if (thread == nullptr) return create(routine, argument);
  thread->creator = ThreadId();
  thread->routine = reinterpret_cast<void*>(routine);
  thread->argument = argument;
  thread->stack_bytes = StackBytes(attributes);
  const int result = create(RunThread<Result>, thread);
  if (result != 0) ReleaseThread(*thread);
  return result;
}

}  // namespace
}  // namespace gpuprof

GPROF_EXPORT int pthread_create(pthread_t* handle, const pthread_attr_t* attributes,
                                void* (*routine)(void*), void* argument) noexcept {
  const auto create = [&](auto start, void* data) {
    return Next_pthread_create()(handle, attributes, start, data);
  };
  return gpuprof::CreateThread(create, attributes, routine, argument);
}

GPROF_EXPORT int thrd_create(thrd_t* handle, thrd_start_t routine, void* argument) {
  static_assert(thrd_success == 0);
  const auto create = [&](auto start, void* data) {
    return Next_thrd_create()(handle, start, data);
  };
  return gpuprof::CreateThread(create, nullptr, routine, argument);
}
