// Hooks on the loader. dlopen has none, since it acts on who called it.
#include "collector/arch/tail_jump.h"
#include "inject/cuda/other_clients.h"
#include "inject/distributed/distributed_source.h"
#include "inject/linking/hook.h"
#include "inject/python/interpreter.h"
#include "inject/python/tasks.h"
#include "inject/unwind/address_cache.h"
#include "inject/waits/await_hooks.h"

GPROF_INTERPOSES(dlclose)

GPROF_EXPORT int dlclose(void* handle) noexcept {
  gpuprof::python::BeforeUnload();
  gpuprof::CodeEpoch::BeginUnload();
  const int result = Next_dlclose()(handle);
  gpuprof::CodeEpoch::EndUnload();
  return result;
}

// The call jumps on with its own return address, which RTLD_NEXT goes by. It also replaces the
// error of any lookup that we made on the way.
extern "C" [[gnu::used, gnu::visibility("hidden")]] gpuprof::Dlsym gprof_route_dlsym(
    void* library, const char* symbol) {
  gpuprof::python::BeforeLookup(library);
  gpuprof::python::WatchForTasks(symbol);
  gpuprof::WatchForGreenlets(library, symbol);
  gpuprof::distributed::BeforeLookup(symbol);
  return gpuprof::cuda::RouteLookup(library, symbol);
}

GPROF_ROUTED_FUNCTION(dlsym, gprof_route_dlsym);
