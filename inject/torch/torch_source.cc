#include "inject/torch/torch_source.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "inject/detect/torch_shim.h"
#include "inject/linking/base_name.h"
#include "inject/session/environment.h"
#include "inject/session/session.h"
#include "inject/torch/allocations.h"
#include "inject/torch/operators.h"

namespace gpuprof {
namespace {

// "1" once this process or an ancestor has printed that there is no shim.
constexpr const char* kWarnedVariable = "GPROF_INTERNAL_NO_SHIM";

constinit std::atomic<bool> attached{false};
// The variable's value, changed in place since setenv is not thread-safe.
constinit char* warned = nullptr;
// Why something is not recorded. A forked child has the same gaps, and its trace must say so too.
constinit std::atomic<const char*> problems[3]{};

void StoreProblems() {
  for (const char* problem : problems) {
    if (problem != nullptr) StoreNotice({problem});
  }
}

void AddProblem(const char* text, bool print = true) {
  for (auto& problem : problems) {
    if (problem != nullptr) continue;
    problem = text;
    break;
  }
  StoreProblems();
  if (print) LogWarning({text});
}

// A shim for another build would load and then misread memory, so it is checked before loading.
torch::ShapeWriter LoadShim(const char* torch_path) {
  const std::string key = shim::KeyOf(torch_path);
  const std::string path = shim::PathOf(ThePlan().settings.cache, key);
  void* library = shim::IsBuiltFor(path, key) ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  void* writer = library != nullptr ? dlsym(library, "gprof_write_shapes") : nullptr;
  if (writer == nullptr) {
    AddProblem(
        "operators have no shapes: the cache has no usable shim for this PyTorch. Run "
        "`gpuprof prepare --python PYTHON` once, with the same GPROF_CACHE",
        warned == nullptr || std::exchange(*warned, '1') != '1');
  }
  return reinterpret_cast<torch::ShapeWriter>(writer);
}

void Attach(const char* path) {
  // The library is never closed: PyTorch holds our callbacks, and we hold its functions.
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  const Sources sources = ThePlan().sources;
  if (sources.Has(Source::kTorch)) {
    const torch::ShapeWriter shapes = sources.Has(Source::kShapes) ? LoadShim(path) : nullptr;
    if (library == nullptr || !torch::WatchOperators(library, shapes)) {
      AddProblem(
          "PyTorch's operators are not recorded: this build has no observer interface "
          "that we know");
    }
  }
  if (sources.Has(Source::kMemory) && (library == nullptr || !torch::WatchAllocations(library))) {
    AddProblem(
        "PyTorch's allocations are not all recorded: this build's allocator cannot be "
        "intercepted");
  }
  dlerror();  // Our failed lookups are not the program's.
}

// PyTorch imports many modules between loading its libraries and running its first operator.
int OnAuditEvent(const char* event, void* /*arguments*/, void* /*data*/) {
  if (attached.load(std::memory_order_relaxed) || std::strcmp(event, "import") != 0) return 0;
  const ErrnoGuard errno_guard;
  const char* path = FindTorch();
  if (path == nullptr || attached.exchange(true)) return 0;
  try {
    Attach(path);
  } catch (const std::bad_alloc&) {
    Notice({"PyTorch is not recorded in full: out of memory"});
  }
  return 0;
}

void Start() {
  if (!IsEnabled(Source::kTorch) && !IsEnabled(Source::kMemory)) return;
  const auto add_hook = reinterpret_cast<int (*)(decltype(&OnAuditEvent), void*)>(
      dlsym(RTLD_DEFAULT, "PySys_AddAuditHook"));
  if (add_hook == nullptr || add_hook(OnAuditEvent, nullptr) != 0) return;
  if (!ThePlan().sources.Has(Source::kShapes)) return;
  if (GetVariable(kWarnedVariable).empty()) SetVariable(kWarnedVariable, "0");
  warned = const_cast<char*>(GetVariable(kWarnedVariable).data());
  if (GetVariable(kWarnedVariable).empty()) warned = nullptr;
}

}  // namespace

const char* FindTorch() {
  const char* path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* found) {
        if (BaseName(module->dlpi_name) != BaseName(shim::kTorchLibrary)) return 0;
        *static_cast<const char**>(found) = module->dlpi_name;
        return 1;
      },
      static_cast<void*>(&path));
  return path;
}

constinit const SourceHooks kTorchHooks{.start = Start, .open = StoreProblems};

}  // namespace gpuprof
