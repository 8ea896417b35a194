#include "inject/host/sanitizers.h"

#include <link.h>
#include <pthread.h>

#include <utility>

#include "inject/linking/hook.h"

// GCC's runtime refuses to start behind another library, which might take calls away from it. Ours
// passes them all on.
GPROF_EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

namespace gpuprof {
namespace {

bool ProgramDefines(const char* function) {
  Dl_info place{};
  void *module = nullptr, *symbol = nullptr;
  void* address = dlsym(RTLD_DEFAULT, function);
  return dladdr1(address, &place, &module, RTLD_DL_LINKMAP) != 0 &&
         static_cast<const link_map*>(module)->l_prev == nullptr &&
         dladdr1(address, &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr &&
         static_cast<const ElfW(Sym)*>(symbol)->st_shndx != SHN_UNDEF;
}

}  // namespace

std::string_view FindSanitizer() {
  static constexpr std::pair<const char*, std::string_view> kRuntimes[] = {
      {"__asan_init", "AddressSanitizer"},
      {"__tsan_init", "ThreadSanitizer"},
      {"__msan_init", "MemorySanitizer"},
      {"__hwasan_init", "HWAddressSanitizer"},
      {"__lsan_do_leak_check", "LeakSanitizer"}};
  for (const auto& [symbol, name] : kRuntimes) {
    if (dlsym(RTLD_DEFAULT, symbol) != nullptr) return name;
  }
  // GCC's static runtimes export only the functions that they take over from libc.
  const bool is_static =
      ProgramDefines("pthread_create") && ProgramDefines("malloc") && ProgramDefines("sigaction");
  return is_static ? std::string_view("a sanitizer") : std::string_view();
}

}  // namespace gpuprof
