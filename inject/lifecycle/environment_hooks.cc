// CUDA and NVTX each look for their tool once, in a variable. We set both, but a library's
// constructor can look before ours has run, and a program can empty its environment. So getenv
// answers for these two where they are unset.
#include <cstdlib>
#include <cstring>

#include "inject/lifecycle/lifecycle.h"
#include "inject/linking/hook.h"

GPROF_NEXT_FUNCTION(getenv)

GPROF_EXPORT char* getenv(const char* name) noexcept {
  using gpuprof::Source;
  // An allocator reads its settings as it starts, and so this cannot call dlsym, which allocates.
  const auto next = reinterpret_cast<decltype(&getenv)>(next_function_getenv.address.load());
  char* value = next != nullptr ? next(name) : secure_getenv(name);
  if (value != nullptr) return value;
  const bool is_cuda = std::strcmp(name, "CUDA_INJECTION64_PATH") == 0;
  if (!is_cuda && std::strcmp(name, "NVTX_INJECTION64_PATH") != 0) return nullptr;
  return const_cast<char*>(gpuprof::InjectionPath(is_cuda ? Source::kCuda : Source::kNvtx));
}
