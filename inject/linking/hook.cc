#include "inject/linking/hook.h"

#include <span>
#include <string_view>

#include "collector/arch/tail_jump.h"

extern "C" {
[[gnu::visibility("hidden")]] extern gpuprof::NextFunction __start_gprof_next[];
[[gnu::visibility("hidden")]] extern gpuprof::NextFunction __stop_gprof_next[];
}

namespace gpuprof {

void* FindNextFunction(const char* name) {
  // Before glibc 2.36, RTLD_NEXT finds a symbol's oldest version, and for these two that differs.
  const std::string_view text = name;
  if (text == "pthread_cond_wait" || text == "pthread_cond_timedwait") {
    if (void* current = dlvsym(RTLD_NEXT, name, GPROF_FIRST_VERSION)) return current;
  }
  void* found = dlsym(RTLD_NEXT, name);
  asm volatile("");  // No tail call: RTLD_NEXT goes by the return address.
  return found;
}

Dlsym NextDlsym() {
  static constinit std::atomic<Dlsym> next{nullptr};
  if (const Dlsym known = next.load(std::memory_order_relaxed)) return known;
  const auto glibc =
      reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", GPROF_OLDEST_GLIBC_VERSION));
  const auto found = reinterpret_cast<Dlsym>(glibc(RTLD_NEXT, "dlsym"));
  return next = found != nullptr && found != &dlsym ? found : glibc;
}

void* FindInPreloadedCopy(const char* function) {
  void* program = dlopen(nullptr, RTLD_LAZY);
  void* found = NextDlsym()(program, function);
  Dl_info own{}, place{}, first{};
  dladdr(static_cast<void*>(__start_gprof_next), &own);
  const bool is_other_copy = dladdr(NextDlsym()(program, "gprof_version"), &first) != 0 &&
                             dladdr(found, &place) != 0 && place.dli_fbase == first.dli_fbase &&
                             place.dli_fbase != own.dli_fbase;
  dlerror();  // Our failed lookups are not the program's.
  return is_other_copy ? found : nullptr;
}

void ResolveHooks() {
  for (NextFunction& function : std::span(__start_gprof_next, __stop_gprof_next)) {
    function.Resolve();
  }
}

}  // namespace gpuprof
