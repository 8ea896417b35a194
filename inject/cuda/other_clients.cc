// A client reaches CUPTI in one of two ways. If it is linked, it asks the loader for a name with
// the library's version, and we export those with the version hidden, which nothing else can match.
// If it opens a library, perhaps a copy of its own, it asks dlsym, and gets a function of ours that
// leads to the real one.
#include "inject/cuda/other_clients.h"

#include <link.h>

#include <algorithm>
#include <array>
#include <utility>

#include "collector/base/system.h"
#include "inject/cuda/cuda_source.h"
#include "inject/cuda/cupti_library.h"
#include "inject/linking/hook.h"

// The calls that a client may begin with, and that would take CUPTI from us or fail because of us.
// The other `_v2` calls need a subscriber, and so come later.
#define GPROF_OPENING_CALLS(X)              \
  X(cuptiSubscribe)                         \
  X(cuptiSubscribe_v2)                      \
  X(cuptiActivityRegisterCallbacks)         \
  X(cuptiActivityRegisterTimestampCallback) \
  X(cuptiActivityEnable)                    \
  X(cuptiActivityEnableAndDump)             \
  X(cuptiActivityEnableContext)             \
  X(cuptiFinalize)

namespace gpuprof::cuda {
namespace {

// Each of the opening calls has at most four arguments, all of them integers or pointers.
using Word = uintptr_t;
using OpeningCall = CUptiResult (*)(Word, Word, Word, Word);

#define GPROF_NAME(name) #name,
constexpr const char* kOpeningCalls[] = {GPROF_OPENING_CALLS(GPROF_NAME)};
#undef GPROF_NAME

// A sanitizer calls dlsym before its own strcmp works, so this calls nothing.
const char* OpeningCallNamed(const char* symbol) {
  if (symbol == nullptr || symbol[0] != 'c') return nullptr;
  for (const char* name : kOpeningCalls) {
    for (size_t i = 0; symbol[i] == name[i]; ++i) {
      if (name[i] == '\0') return name;
    }
  }
  return nullptr;
}

CUptiResult YieldAndCall(const char* name, void* function, Word a, Word b, Word c, Word d) {
  YieldCupti(name, function);
  return reinterpret_cast<OpeningCall>(function)(a, b, c, d);
}

// What dlsym has found, for each function that it has handed out in its place.
struct Detour {
  std::atomic<void*> function;
  std::atomic<const char*> name;
};
constexpr size_t kMostCopies = 4;
constinit Detour detours[kMostCopies * std::size(kOpeningCalls)]{};

template <size_t kIndex>
CUptiResult TakeDetour(Word a, Word b, Word c, Word d) {
  return YieldAndCall(detours[kIndex].name, detours[kIndex].function, a, b, c, d);
}

constexpr auto kDetourCode = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<OpeningCall, sizeof...(kIndex)>{TakeDetour<kIndex>...};
}(std::make_index_sequence<std::size(detours)>());

void* FindWithDetour(void* library, const char* symbol) {
  void* function = NextDlsym()(library, symbol);
  if (function == nullptr) return nullptr;
  const char* name = OpeningCallNamed(symbol);
  for (size_t i = 0; i < std::size(detours); ++i) {
    void* taken = nullptr;
    if (detours[i].function.compare_exchange_strong(taken, function) || taken == function) {
      detours[i].name = name;
      return reinterpret_cast<void*>(kDetourCode[i]);
    }
  }
  YieldCupti(name, function);  // We would not see the call, and early is better than late.
  return function;
}

// Looks the symbol up in the library at `path`, if that is loaded, and in its dependencies.
void* FindFrom(const char* path, const char* symbol, const char* version) {
  void* library = path[0] != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return nullptr;
  void* function = dlvsym(library, symbol, version);
  dlclose(library);
  return function;
}

// What the loader would have bound the caller to without us. CUPTI's version is also its soname.
void* FindLinked(const char* symbol, const char* version, const void* caller) {
  const ErrnoGuard errno_guard;
  void* function = dlvsym(RTLD_NEXT, symbol, version);
  Dl_info place;
  link_map* module = nullptr;
  if (function == nullptr &&
      dladdr1(caller, &place, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) != 0) {
    function = FindFrom(module->l_name, symbol, version);
  }
  // The caller may have jumped here, and so left another module's return address.
  if (function == nullptr) function = FindFrom(version, symbol, version);
  dlerror();  // Our failed lookups are not the program's.
  return function;
}

CUptiResult CallLinked(const char* name, const char* version, const void* caller, Word a, Word b,
                       Word c, Word d) {
  void* function = FindLinked(name, version, caller);
  if (function == nullptr) return CUPTI_ERROR_NOT_INITIALIZED;
  return YieldAndCall(name, function, a, b, c, d);
}

}  // namespace

#define GPROF_HOOK_VERSION(name, major)                                                       \
  GPROF_EXPORT CUptiResult gprof_hook_##name##major(Word a, Word b, Word c, Word d) {         \
    return CallLinked(#name, "libcupti.so." #major, __builtin_return_address(0), a, b, c, d); \
  }                                                                                           \
  asm(".symver gprof_hook_" #name #major ", " #name "@libcupti.so." #major);
#define GPROF_HOOK(name) GPROF_HOOK_VERSION(name, 12) GPROF_HOOK_VERSION(name, 13)
GPROF_OPENING_CALLS(GPROF_HOOK)

// RTLD_NEXT and RTLD_DEFAULT search from the caller. So we answer only what does not depend on who
// asks.
Dlsym RouteLookup(void* library, const char* symbol) {
  const Dlsym next = NextDlsym();
  if (library == RTLD_NEXT || OpeningCallNamed(symbol) == nullptr) return next;
  if (library == RTLD_DEFAULT && next(library, symbol) == nullptr) return next;
  return FindWithDetour;
}

}  // namespace gpuprof::cuda
