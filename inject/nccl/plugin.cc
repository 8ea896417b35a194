// NCCL takes one plugin: the one that NCCL_PROFILER_PLUGIN names, or else libnccl-profiler.so, or
// else one inside its network plugin. Setting that variable would outrank nccl.conf and reach every
// child, and exporting ncclProfiler_v5 would hide a plugin that is linked into the program. So we
// answer NCCL's own calls to getenv and dlsym, at the moment when all the others are known.
#include "inject/nccl/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "collector/base/system.h"
#include "inject/linking/imports.h"
#include "inject/nccl/communicators.h"

namespace gpuprof::nccl {
namespace {

// Older versions tell a plugin nothing of a communicator. Newer ones, given any plugin, start a
// thread for each communicator and batch their symmetric kernels differently.
constexpr int kOldestVersion = 22700, kFirstDisturbedVersion = 23100;

constexpr const char* kDefaultPlugin = "libnccl-profiler.so";
constexpr size_t kLongestPath = 254;  // NCCL cuts longer paths.
constexpr int kSuccess = 0;

int Initialise(void** context, int* wanted_events, uint64_t id, int size, int rank) {
  *context = nullptr;
  *wanted_events = 0;
  Communicator::Describe(id, size, rank);
  return kSuccess;
}

int InitialiseV4(void** context, int* wanted_events, const char* /*name*/, uint64_t id,
                 int /*nodes*/, int size, int rank, void* /*logger*/) {
  return Initialise(context, wanted_events, id, size, rank);
}

int InitialiseV5(void** context, uint64_t id, int* wanted_events, const char* /*name*/,
                 int /*nodes*/, int size, int rank, void* /*logger*/) {
  return Initialise(context, wanted_events, id, size, rank);
}

// Laid out as ncclProfiler_v4_t and ncclProfiler_v5_t. Later versions of NCCL accept these too.
template <auto kInitialise>
struct Plugin {
  const char* name = "gpuprof";
  decltype(kInitialise) initialise = kInitialise;
  int (*start_event)(void*, void**, void*) = [](void*, void** handle, void*) {
    *handle = nullptr;
    return kSuccess;
  };
  int (*stop_event)(void*) = [](void*) { return kSuccess; };
  int (*record_event_state)(void*, int, void*) = [](void*, int, void*) { return kSuccess; };
  int (*finalise)(void*) = [](void*) { return kSuccess; };
};
constinit Plugin<InitialiseV4> plugin_v4;
constinit Plugin<InitialiseV5> plugin_v5;

link_map* ModuleAt(const void* address) {
  Dl_info info;
  void* module = nullptr;
  const bool is_found = dladdr1(address, &info, &module, RTLD_DL_LINKMAP) != 0;
  return is_found ? static_cast<link_map*>(module) : nullptr;
}

// Returns 0 where NCCL is linked statically and its functions are hidden.
int VersionOf(const link_map& nccl) {
  void* handle = dlopen(*nccl.l_name != 0 ? nccl.l_name : nullptr, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return 0;
  void* get_version = dlsym(handle, "ncclGetVersion");
  int version = 0;
  if (ModuleAt(get_version) == &nccl) reinterpret_cast<int (*)(int*)>(get_version)(&version);
  dlclose(handle);
  return version;
}

template <typename Function>
void Redirect(const link_map& module, std::string_view symbol, Function* replacement) {
  const auto is_wanted = [](const char* name, bool) {
    return name == std::string_view("getenv") || name == std::string_view("dlsym");
  };
  for (const ImportSlot& slot : FindImports(is_wanted)) {
    if (slot.module_base == module.l_addr && slot.symbol == symbol) {
      slot.Write(reinterpret_cast<void*>(replacement));
    }
  }
}

// The loader's search for NCCL differs from ours by the folders that NCCL's file names.
bool MayFindDefaultPlugin(link_map& nccl) {
  dlerror();
  if (void* loaded = dlopen(kDefaultPlugin, RTLD_LAZY | RTLD_NOLOAD)) dlclose(loaded);
  if (dlerror() == nullptr) return true;  // A file that is found but not loaded is no error.

  Dl_serinfo size;
  if (dlinfo(&nccl, RTLD_DI_SERINFOSIZE, &size) != 0) return true;
  std::vector<Dl_serinfo> room(size.dls_size / sizeof size + 1, size);
  if (dlinfo(&nccl, RTLD_DI_SERINFO, room.data()) != 0) return true;
  const Dl_serpath* folders = room[0].dls_serpath;
  return std::any_of(folders, folders + size.dls_cnt, [](const Dl_serpath& folder) {
    return access((std::string(folder.dls_name) + "/" + kDefaultPlugin).c_str(), F_OK) == 0;
  });
}

std::string_view SymbolNames(const dl_phdr_info& module) {
  uint64_t start = 0, size = 0;
  for (const Elf64_Phdr& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = reinterpret_cast<const Elf64_Dyn*>(module.dlpi_addr + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) start = entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
    }
  }
  // The loader has made the address absolute, unless the dynamic section is read-only.
  if (start < module.dlpi_addr) start += module.dlpi_addr;
  return {reinterpret_cast<const char*>(start), size};
}

// NCCL has loaded its network plugin by now, which may have any name.
bool SomeModuleHoldsPlugin() {
  const auto holds_one = [](dl_phdr_info* module, size_t, void*) -> int {
    return SymbolNames(*module).find("ncclProfiler_v") != std::string_view::npos;
  };
  return dl_iterate_phdr(holds_one, nullptr) != 0;
}

// dlsym acts on who called it, so this stands in for it only until NCCL has the plugin.
void* FindSymbol(void* handle, const char* name) {
  void* plugin = nullptr;
  if (name == std::string_view("ncclProfiler_v5")) plugin = &plugin_v5;
  if (name == std::string_view("ncclProfiler_v4")) plugin = &plugin_v4;
  if (plugin == nullptr || handle != ModuleAt(&plugin_v4)) return dlsym(handle, name);
  if (const link_map* nccl = ModuleAt(__builtin_return_address(0))) Redirect(*nccl, "dlsym", dlsym);
  return plugin;
}

// Stands in for NCCL's getenv, which NCCL calls after it has put its files' settings into the
// environment.
char* GetVariable(const char* name) {
  char* value = getenv(name);  // NOLINT(concurrency-mt-unsafe): it is NCCL's own call.
  if (value != nullptr || name != std::string_view("NCCL_PROFILER_PLUGIN")) return value;
  const ErrnoGuard errno_guard;
  link_map* nccl = ModuleAt(__builtin_return_address(0));
  char* own_path = ModuleAt(&plugin_v4)->l_name;
  if (nccl == nullptr || strlen(own_path) > kLongestPath || MayFindDefaultPlugin(*nccl) ||
      SomeModuleHoldsPlugin()) {
    return nullptr;
  }
  Redirect(*nccl, "dlsym", FindSymbol);
  return own_path;
}

}  // namespace

void OfferPlugin(const void* address) {
  const ErrnoGuard errno_guard;
  const link_map* nccl = ModuleAt(address);
  if (nccl == nullptr) return;
  const int version = VersionOf(*nccl);
  dlerror();  // Our failed lookup is not the program's.
  if (version >= kOldestVersion && version < kFirstDisturbedVersion) {
    Redirect(*nccl, "getenv", GetVariable);
  }
}

}  // namespace gpuprof::nccl
