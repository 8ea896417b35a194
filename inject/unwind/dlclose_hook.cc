// Tells the unwinder when code may go away. dlopen has no hook: it acts on who called it.
#include "inject/linking/hook.h"
#include "inject/unwind/address_cache.h"

GPROF_INTERPOSES(dlclose)

GPROF_EXPORT int dlclose(void* handle) noexcept {
  gpuprof::CodeEpoch::BeginUnload();
  const int result = Next_dlclose()(handle);
  gpuprof::CodeEpoch::EndUnload();
  return result;
}
