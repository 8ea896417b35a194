#include "inject/hook.h"

#include <span>

extern "C" {
[[gnu::visibility("hidden")]] extern gpuprof::HiddenFunction __start_gprof_hidden[];
[[gnu::visibility("hidden")]] extern gpuprof::HiddenFunction __stop_gprof_hidden[];
}

namespace gpuprof {

void ResolveHooks() {
  for (HiddenFunction& function : std::span(__start_gprof_hidden, __stop_gprof_hidden)) {
    function.Resolve();
  }
}

}  // namespace gpuprof
