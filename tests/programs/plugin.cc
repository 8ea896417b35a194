// A library for programs to load. It is built twice, with different names and frame sizes.
#include <pthread.h>

#include "tests/programs/scenario.h"

extern "C" OWN_FRAME void PLUGIN_WORK(int milliseconds) {
  volatile char frame[PLUGIN_FRAME_BYTES] = {};
  Burn(milliseconds + frame[0]);
}

extern "C" void PluginMain(int milliseconds) {
  PLUGIN_WORK(milliseconds);
  StayOnStack();
}

extern "C" void CallBack(void (*callback)()) {
  callback();
  StayOnStack();
}

extern "C" void* LeaveUnderDestructor(void*) {
  struct Witness {
    ~Witness() { puts("destructor ran"); }
  } witness;
  PluginMain(150);
  pthread_exit(nullptr);
}
