// Does its work before libgprof.so's constructor and after its destructors.
#include <cuda.h>
#include <dlfcn.h>

#include <thread>

#include "tests/programs/scenario.h"

OWN_FRAME void InEarlyThread() {
  usleep(100'000);
  Burn(200);
}

namespace {

struct Lifetime {
  Lifetime() {
    EmitRanges("constructor", 1);
    if (void* driver =
            getenv("START_CUDA") != nullptr ? dlopen("libcuda.so.1", RTLD_NOW) : nullptr) {
      reinterpret_cast<decltype(&cuInit)>(dlsym(driver, "cuInit"))(0);
    }
  }
  ~Lifetime() {
    thread.join();
    EmitRanges("destructor", 1);
  }
  std::thread thread{InEarlyThread};
} lifetime;

}  // namespace
