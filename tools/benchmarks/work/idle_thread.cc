// A preload that only starts a thread, which sleeps. From then on glibc's malloc and mutexes, and
// C++'s shared pointers, use atomic instructions. Any profiler with a thread of its own costs that.
#include <pthread.h>
#include <unistd.h>

namespace {

void* Sleep(void* /*argument*/) {
  for (;;) pause();
}

[[gnu::constructor]] void StartThread() {
  pthread_t thread{};
  pthread_create(&thread, nullptr, Sleep, nullptr);
}

}  // namespace
