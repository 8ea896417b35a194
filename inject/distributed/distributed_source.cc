#include "inject/distributed/distributed_source.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "collector/base/small_file.h"
#include "inject/distributed/c10d_hooks.h"
#include "inject/session/session.h"
#include "inject/torch/operators.h"
#include "inject/torch/torch_source.h"

namespace gpuprof::distributed {
namespace {

// The minor versions of PyTorch 2 whose layouts are known. tools/test-torch-versions tests both.
constexpr int kOldest = 5, kNewest = 16;

constinit std::atomic<bool> may_attach{false};
constinit char version[24] = "of an unknown version";

// PyTorch's libraries are in torch/lib, and only torch/version.py tells every version's number.
bool IsKnownVersion(std::string_view library) {
  const std::string folder(library.substr(0, library.rfind("/lib/")));
  const std::string text = ReadSmallFile((folder + "/version.py").c_str(), 4 << 10);
  const size_t line = text.find("\n__version__ = ");
  int major = 0, minor = 0;
  // NOLINTNEXTLINE(cert-err34-c): a number that is out of range is an unknown version.
  if (std::sscanf(text.c_str() + (line == text.npos ? 0 : line + 1), "__version__ = %*c%3d.%3d",
                  &major, &minor) != 2) {
    return false;
  }
  std::snprintf(version, sizeof version, "%d.%d", major, minor);
  return major == 2 && minor >= kOldest && minor <= kNewest;
}

void ExplainGlooRanges() {
  Notice(
      {"gloo's calls have only names and times, in `ops`, and no groups, sizes, lines or waits: "
       "this gpuprof knows PyTorch 2.",
       std::to_string(kOldest), " to 2.", std::to_string(kNewest),
       " as released, and this is another build, ", version});
}

void Attach(const char* path) {
  // The library is never closed: PyTorch holds our hooks, and we hold its functions.
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  const bool has_ranks = WatchGroups(library);
  if (IsKnownVersion(path) && has_ranks && WatchGloo(library)) return;
  torch::WatchGlooRanges(library, !IsEnabled(Source::kTorch), ExplainGlooRanges);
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
