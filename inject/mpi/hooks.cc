#include "inject/mpi/hooks.h"

#include <cstring>
#include <span>

#include "collector/base/system.h"
#include "inject/linking/hook.h"
#include "inject/linking/imports.h"
#include "inject/mpi/lookup.h"
#include "inject/mpi/mpi_source.h"

namespace gpuprof::mpi {
namespace {

template <typename... Words>
[[gnu::noinline]] int SlowPath(Words... words, HookEntry& entry, const void* caller) {
  Word arguments[kMostArguments];
  Word* place = arguments;
  ((*place++ = words), ...);
  while (place != std::end(arguments)) *place++ = 0;
  return Intercept(entry, arguments, caller);
}

template <typename... Words>
[[gnu::always_inline]] inline int Enter(HookEntry& entry, Words... words) {
  void* bypass = entry.bypass.load(std::memory_order_relaxed);
  if (bypass != nullptr) return reinterpret_cast<int (*)(Words...)>(bypass)(words...);
  return SlowPath<Words...>(words..., entry, __builtin_return_address(0));
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define LIST0(T)
#define LIST1(T) T a
#define LIST2(T) LIST1(T), T b
#define LIST3(T) LIST2(T), T c
#define LIST4(T) LIST3(T), T d
#define LIST5(T) LIST4(T), T e
#define LIST6(T) LIST5(T), T f
#define LIST7(T) LIST6(T), T g
#define LIST8(T) LIST7(T), T h
#define LIST9(T) LIST8(T), T i
#define LIST10(T) LIST9(T), T j
#define LIST11(T) LIST10(T), T k
#define LIST12(T) LIST11(T), T l
#define LIST13(T) LIST12(T), T m
#define ENTER(entry, ...) Enter(entry __VA_OPT__(, ) __VA_ARGS__)

#define HOOK(linkage, symbol, large, name, arity, handler, style)                          \
  namespace {                                                                              \
  constinit HookEntry entry_##symbol{#symbol,                                              \
                                     {"MPI_" #name, handler, Style::style, arity, large}}; \
  }                                                                                        \
  linkage int gprof_hook_##symbol(LIST##arity(Word)) {                                     \
    return ENTER(entry_##symbol, LIST##arity());                                           \
  }
// The loader accepts a hidden version only if it is the library's first: see exports.map.in.
#define EXPORT(symbol, ...)                      \
  HOOK(GPROF_EXPORT, symbol, false, __VA_ARGS__) \
  asm(".symver gprof_hook_" #symbol ", " #symbol "@" GPROF_FIRST_VERSION);
#define EXPORTED(name, ...) \
  EXPORT(MPI_##name, name, __VA_ARGS__) EXPORT(PMPI_##name, name, __VA_ARGS__)
#define PRIVATE(name, ...)                           \
  HOOK(static, MPI_##name, false, name, __VA_ARGS__) \
  HOOK(static, PMPI_##name, false, name, __VA_ARGS__)
#define LARGE(name, ...)                                \
  HOOK(static, MPI_##name##_c, true, name, __VA_ARGS__) \
  HOOK(static, PMPI_##name##_c, true, name, __VA_ARGS__)
#define EXTENSION(name, ...)                          \
  HOOK(static, MPIX_##name, false, name, __VA_ARGS__) \
  HOOK(static, PMPIX_##name, false, name, __VA_ARGS__)
#define NOTHING(...)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace

GPROF_MPI3_FUNCTIONS(EXPORTED, EXPORTED)
GPROF_MPI3_FUNCTIONS(NOTHING, LARGE)
GPROF_MPI4_FUNCTIONS(PRIVATE, PRIVATE)
GPROF_MPI4_FUNCTIONS(NOTHING, LARGE)
GPROF_PERSISTENT_COLLECTIVES(EXTENSION, EXTENSION)

namespace {

struct Hook {
  const HookEntry* entry;
  void* code;
};

#define ROW(symbol) {&entry_##symbol, reinterpret_cast<void*>(gprof_hook_##symbol)},
#define ROWS(name, ...) ROW(MPI_##name) ROW(PMPI_##name)
#define LARGE_ROWS(name, ...) ROW(MPI_##name##_c) ROW(PMPI_##name##_c)
#define EXTENSION_ROWS(name, ...) ROW(MPIX_##name) ROW(PMPIX_##name)

// clang-format off
const Hook kExported[] = {GPROF_MPI3_FUNCTIONS(ROWS, ROWS)};
const Hook kPrivate[] = {GPROF_MPI3_FUNCTIONS(NOTHING, LARGE_ROWS)
                         GPROF_MPI4_FUNCTIONS(ROWS, ROWS)
                         GPROF_MPI4_FUNCTIONS(NOTHING, LARGE_ROWS)
                         GPROF_PERSISTENT_COLLECTIVES(EXTENSION_ROWS, EXTENSION_ROWS)};
// clang-format on

constinit std::atomic<bool> is_rewriting{false};
constinit std::atomic<uint64_t> mpi4_loads_seen{0};

const Hook* Find(std::span<const Hook> hooks, const char* symbol) {
  if (std::strncmp(symbol + (symbol[0] == 'P' ? 1 : 0), "MPI", 3) != 0) return nullptr;
  for (const Hook& hook : hooks) {
    if (std::strcmp(symbol, hook.entry->symbol) == 0) return &hook;
  }
  return nullptr;
}

// A tool that is in front of us keeps its calls, and passes them to the PMPI_ name.
void* Mpi4HookFor(const ImportSlot& slot) {
  const bool is_ours = dlsym(RTLD_DEFAULT, slot.symbol) == FindNextFunction(slot.symbol);
  return is_ours ? Find(kPrivate, slot.symbol)->code : nullptr;
}

// Rewrites the imports of kHooks' symbols, if modules have been loaded since `loads_seen`. `choose`
// gives an import's new target, or null to leave it.
template <const auto& kHooks, typename Choose>
void RewriteImports(std::atomic<uint64_t>& loads_seen, Choose choose) {
  // Two threads would change a page's protection under each other.
  if (loads_seen == ModulesEverLoaded() || is_rewriting.exchange(true)) return;
  const ErrnoGuard errno_guard;
  loads_seen = ModulesEverLoaded();
  for (const ImportSlot& slot :
       FindImports([](const char* symbol, bool) { return Find(kHooks, symbol) != nullptr; })) {
    // Holding the module also waits for another thread that is still loading it.
    const ModuleHandle module = ModuleHandle::Named(slot.module.c_str());
    if (!module || module.Base() != slot.module_base || *slot.place == nullptr) continue;
    if (void* target = choose(module, slot)) slot.Write(target);
  }
  dlerror();  // Our failed lookups are not the program's.
  is_rewriting = false;
}

}  // namespace

void ClearWeakReferences() {
  for (const ImportSlot& slot : FindImports([](const char* symbol, bool is_weak) {
         return is_weak && Find(kExported, symbol) != nullptr;
       })) {
    if (*slot.place == Find(kExported, slot.symbol)->code &&
        FindNextFunction(slot.symbol) == nullptr) {
      slot.Write(nullptr);
    }
  }
}

void RedirectMpi4ImportsAtStart() {
  mpi4_loads_seen = ModulesEverLoaded();
  for (const ImportSlot& slot :
       FindImports([](const char* symbol, bool) { return Find(kPrivate, symbol) != nullptr; })) {
    if (void* hook = *slot.place != nullptr ? Mpi4HookFor(slot) : nullptr) slot.Write(hook);
  }
  dlerror();  // Our failed lookups are not the program's.
}

void RedirectMpi4Imports() {
  RewriteImports<kPrivate>(mpi4_loads_seen, [](const ModuleHandle&, const ImportSlot& slot) {
    return Mpi4HookFor(slot);
  });
}

void ReleaseUsersOfStubs() {
  static constinit std::atomic<uint64_t> loads_seen{0};
  RewriteImports<kExported>(loads_seen, [](const ModuleHandle& module, const ImportSlot& slot) {
    const Binding binding = BindOwn(module, slot.symbol, slot.place);
    return binding.anchor == nullptr && !slot.module.empty() ? binding.next : nullptr;
  });
}

}  // namespace gpuprof::mpi
