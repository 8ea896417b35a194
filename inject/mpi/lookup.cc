#include "inject/mpi/lookup.h"

#include <link.h>

#include <climits>
#include <span>
#include <string_view>

#include "collector/base/system.h"
#include "inject/linking/hook.h"
#include "inject/unwind/address_cache.h"

GPROF_INTERPOSES(dlclose)

namespace gpuprof::mpi {
namespace {

constexpr const char* kAnchor = "PMPI_Comm_rank";

constinit bool is_linked = false;
constinit void* linked_anchor = nullptr;

// A cached binding. Its key is the caller's page, which belongs to one module, and the hook's
// entry.
struct Known {
  const HookEntry* entry;
  Binding binding;
};
constinit AddressCache<Known, 10> known_callers{};

Binding BindIn(const ModuleHandle& module, const char* symbol) {
  void* next = module.Find(symbol);
  return {next, next != nullptr ? module.Find(kAnchor) : nullptr};
}

// The loader's lock forbids opening a module while listing them. Returns false after the last
// module.
bool PathOfModule(size_t index, char (&path)[PATH_MAX]) {
  struct Search {
    size_t left;
    char* path;
  } search{index, path};
  const auto visit = [](dl_phdr_info* module, size_t, void* data) {
    Search& state = *static_cast<Search*>(data);
    if (state.left-- != 0) return 0;
    state.path[std::string_view(module->dlpi_name).copy(state.path, PATH_MAX - 1)] = '\0';
    return 1;
  };
  return dl_iterate_phdr(visit, &search) != 0;
}

bool WasLoadedBefore(const void* code, const void* other) {
  return SegmentOf(code).module_index < SegmentOf(other).module_index;
}

[[gnu::noinline]] Binding Search(const char* symbol, const void* caller) {
  const ErrnoGuard errno_guard;
  Binding binding{};
  if (!is_linked) {
    ReleaseUsersOfStubs();
    binding = BindOwn(ModuleHandle::Holding(caller), symbol, caller);
  }
  if (binding.next == nullptr) binding = {FindNextFunction(symbol), FindNextFunction(kAnchor)};
  if (binding.next == nullptr) binding = BindIn(ModuleHandle::Holding(caller), symbol);
  // The caller may have jumped here, or rely on the libraries of the module that loaded it.
  char path[PATH_MAX];
  for (size_t i = 1; binding.next == nullptr && PathOfModule(i, path); ++i) {
    binding = BindIn(ModuleHandle::Named(path), symbol);
  }
  dlerror();  // Our failed lookups are not the program's.
  return binding;
}

}  // namespace

Segment SegmentOf(const void* address) {
  Segment found{address, address, 0};
  const auto visit = [](dl_phdr_info* module, size_t, void* data) {
    Segment& result = *static_cast<Segment*>(data);
    for (const Elf64_Phdr& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      const uint64_t start = module->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD &&
          reinterpret_cast<uint64_t>(result.start) - start < segment.p_memsz) {
        result.start = reinterpret_cast<const void*>(start);
        result.end = reinterpret_cast<const void*>(start + segment.p_memsz);
        result.module_path = module->dlpi_name;
        return 1;
      }
    }
    ++result.module_index;
    return 0;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

ModuleHandle ModuleHandle::Named(const char* path) {
  return ModuleHandle(dlopen(path[0] == '\0' ? nullptr : path, RTLD_LAZY | RTLD_NOLOAD));
}

ModuleHandle ModuleHandle::Holding(const void* address) {
  Dl_info place;
  link_map* map = nullptr;
  const bool found = dladdr1(address, &place, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0;
  // The program's scope is the global one, in which a tool may come before us.
  return found && map->l_name[0] != '\0' ? Named(map->l_name) : ModuleHandle(nullptr);
}

// Our own dlclose would empty every cache of addresses.
ModuleHandle::~ModuleHandle() {
  if (handle_ != nullptr) Next_dlclose()(handle_);
}

uint64_t ModuleHandle::Base() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_addr : 0;
}

void* ModuleHandle::Find(const char* symbol) const {
  return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr;
}

void StartLookup() {
  is_linked = FindNextFunction("MPI_Init") != nullptr;
  if (is_linked) linked_anchor = FindNextFunction(kAnchor);
}

Binding BindOwn(const ModuleHandle& module, const char* symbol, const void* inside) {
  // What became global after the module was loaded, as Open MPI does in MPI_Init, came too late.
  const void* global = FindNextFunction(symbol);
  return global == nullptr || WasLoadedBefore(inside, global) ? BindIn(module, symbol) : Binding{};
}

Binding Bind(HookEntry& entry, const void* caller) {
  if (void* next = entry.next.load(std::memory_order_relaxed)) return {next, linked_anchor};
  const uint64_t key = reinterpret_cast<uint64_t>(caller) / arch::kSmallestPage ^
                       reinterpret_cast<uint64_t>(&entry) << 36;
  const uint32_t epoch = CodeEpoch::Current();
  Known known;
  if (known_callers.Find(key, epoch, known) && known.entry == &entry) return known.binding;

  const Binding binding = Search(entry.symbol, caller);
  if (is_linked && binding.anchor == linked_anchor) entry.next = binding.next;
  if (binding.next != nullptr) known_callers.Insert(key, epoch, {&entry, binding});
  return binding;
}

}  // namespace gpuprof::mpi
