#include "inject/distributed/distributed_source.h"

#include <dlfcn.h>

#include <cstring>

#include "collector/base/small_file.h"
#include "inject/distributed/c10d_hooks.h"
#include "inject/distributed/groups.h"
#include "inject/session/session.h"
#include "inject/torch/operators.h"
#include "inject/torch/torch_source.h"

namespace gpuprof::distributed {
namespace {

// The minor versions of PyTorch 2 whose layouts are known. tools/test-torch-versions tests both.
constexpr uint64_t kOldest = 5, kNewest = 16;

constinit std::atomic<bool> may_attach{false};
constinit void* unknown_library = nullptr;
constinit char version[40] = "of an unknown version";

// PyTorch's libraries are in torch/lib, and only torch/version.py tells every version's number.
bool IsKnownVersion(std::string_view library) {
  const std::string folder(library.substr(0, library.rfind("/lib/")));
  const std::string text = ReadSmallFile((folder + "/version.py").c_str(), 4 << 10);
  constexpr std::string_view kAssignment = "__version__ = '";
  const size_t start = text.find(kAssignment);
  if (start == text.npos) return false;
  std::string_view number = std::string_view(text).substr(start + kAssignment.size());
  number = number.substr(0, number.find('\''));
  version[number.copy(version, sizeof version - 1)] = '\0';
  const std::vector<std::string_view> parts = Split(number, '.');
  const uint64_t minor = parts.size() > 1 ? ParseUnsigned(parts[1]).value_or(0) : 0;
  return minor >= kOldest && minor <= kNewest && parts[0] == "2";
}

void ExplainGlooRanges() {
  Notice({"gloo's calls have only names and times, in `ops`: this gpuprof knows the releases 2.",
          std::to_string(kOldest), " to 2.", std::to_string(kNewest),
          " of PyTorch, and this build is ", version, ". For groups, sizes, lines and waits, ",
          "use one of those or a newer gpuprof"});
}

void WatchRanges() {
  torch::WatchGlooRanges(unknown_library, !IsEnabled(Source::kTorch), ExplainGlooRanges);
}

void Attach(const char* path) {
  // The library is never closed: PyTorch holds our hooks, and we hold its functions.
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  const bool has_ranks = WatchGroups(library);
  if (IsKnownVersion(path) && has_ranks && WatchGloo(library)) return;
  // The observer has a layout too, so a program that joins no group is spared it.
  unknown_library = library;
  has_ranks ? CallAtFirstGroup(WatchRanges) : WatchRanges();
}

}  // namespace

void BeforeLookup(const char* symbol) {
  if (!may_attach.load(std::memory_order_relaxed) || symbol == nullptr ||
      std::strcmp(symbol, "PyInit__C") != 0) {
    return;
  }
  const ErrnoGuard errno_guard;
  const char* path = FindTorch();
  if (path == nullptr || !may_attach.exchange(false)) return;
  try {
    Attach(path);
  } catch (const std::bad_alloc&) {
    Notice({"torch.distributed is not recorded: out of memory"});
  }
}

constinit const SourceHooks kHooks{.start = [] { may_attach = IsEnabled(Source::kDistributed); }};

}  // namespace gpuprof::distributed
