// A thread of the profiler's. It blocks every signal that a program can use, so the program's
// signals go where they would without it, and it is never sampled.
#pragma once

#include <pthread.h>

#include <atomic>

#include "collector/base/system.h"

namespace gpuprof {

class OwnThread {
 public:
  // Returns 0, or an errno value. `body` must not throw.
  int Start(const char* name, void (*body)(void*), void* argument);

  // Waits until the kernel no longer counts the thread, whose body must be about to return.
  // Returns false at the deadline.
  bool Join(uint64_t deadline);

  // 0 if it is not running, or has only just been started.
  pid_t Id() const { return tid_; }

  // True while Start calls pthread_create, so that the hook on it can stand aside.
  static bool IsBeingStarted();
  static bool IsCurrent();
  static int Count();
  static uint64_t CpuNs();  // Of all of them, those that have ended too.
  static void ForgetAll();  // For a forked child.

 private:
  static void* Run(void* self);

  const char* name_ = nullptr;
  void (*body_)(void*) = nullptr;
  void* argument_ = nullptr;
  pthread_t handle_{};
  bool joinable_ = false;
  std::atomic<pid_t> tid_{0};
};

// Gives the calling thread an empty descriptor table of its own. The program can then neither see,
// close nor inherit what the thread opens. Returns false where the kernel refuses.
bool UsePrivateDescriptors();

// glibc takes a thread's static TLS out of its stack, and some programs have megabytes of it.
size_t StaticTlsBytes();

}  // namespace gpuprof
