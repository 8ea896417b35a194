#include "tools/gpuprof/doctor/probes.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <ctime>

#include "inject/detect/mpi_abi.h"
#include "tools/gpuprof/commands.h"

namespace gpuprof {
namespace {

void Tell(std::string_view key, std::string_view value) {
  fmt::print("{} {}\n", key, value.substr(0, value.find('\n')));
  std::fflush(stdout);
}

void ProbeCpu() {
  if (void* version = dlsym(RTLD_DEFAULT, "gprof_version")) {
    Tell("library", reinterpret_cast<const char* (*)()>(version)());
  }
  // The first 100 ms pass before there is a trace, and so before the sampler has its final mode.
  for (volatile uint64_t sum = 0; std::clock() < CLOCKS_PER_SEC * 4 / 10;) {
    for (int i = 0; i < 100'000; ++i) sum = sum + i;
  }
}

// The driver's functions take integers and pointers, and return 0 or an error's number.
struct Driver {
  void* library;

  template <typename... Parameters>
  int Try(const char* name, Parameters... arguments) const {
    constexpr int kNotFound = 500;
    void* function = dlsym(library, name);
    return function == nullptr ? kNotFound
                               : reinterpret_cast<int (*)(Parameters...)>(function)(arguments...);
  }

  bool Call(const char* name, auto... arguments) const {
    const int result = Try(name, arguments...);
    if (result == 0) return true;
    const char* text = nullptr;
    Try("cuGetErrorString", result, &text);
    Tell("error", fmt::format("{}: {} ({})", name, text != nullptr ? text : "failed", result));
    return false;
  }
};

void ProbeCuda() {
  const Driver driver{dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL)};
  if (driver.library == nullptr) return Tell("error", dlerror());
  int version = 0, count = 0, device = 0;
  if (!driver.Call("cuDriverGetVersion", &version)) return;
  Tell("driver", fmt::format("{}.{}", version / 1000, version % 1000 / 10));
  char name[256] = {};
  if (!driver.Call("cuInit", 0U) || !driver.Call("cuDeviceGetCount", &count) ||
      !driver.Call("cuDeviceGet", &device, 0) ||
      !driver.Call("cuDeviceGetName", &name[0], int{sizeof name - 1}, device)) {
    return;
  }
  Tell("devices", std::to_string(count));
  Tell("device", name);

  constexpr size_t kBytes = 1024;
  void* context = nullptr;
  uint64_t memory = 0;
  if (driver.Call("cuDevicePrimaryCtxRetain", &context, device) &&
      driver.Call("cuCtxSetCurrent", context) && driver.Call("cuMemAlloc_v2", &memory, kBytes) &&
      driver.Call("cuMemsetD8_v2", memory, uint8_t{1}, kBytes) && driver.Call("cuCtxSynchronize")) {
    Tell("worked", "yes");
  }
}

void ProbeMpi(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  if (library == nullptr) return Tell("error", dlerror());
  const auto find = [&](const char* symbol) { return dlsym(library, symbol); };
  Dl_info place{};
  if (dladdr(find("PMPI_Init"), &place) == 0) return Tell("error", name + " has no PMPI_Init");
  Tell("path", place.dli_fname);
  Tell("version", MpiVersionText(find));
  if (MpiAbiOf(place.dli_fname, find) != MpiAbi::kUnknown) Tell("supported", "yes");
}

void ProbeNccl(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  if (library == nullptr) return Tell("error", dlerror());
  void* get_version = dlsym(library, "ncclGetVersion");
  Dl_info place{};
  int version = 0;
  if (dladdr(get_version, &place) == 0 ||
      reinterpret_cast<int (*)(int*)>(get_version)(&version) != 0) {
    return Tell("error", name + " does not tell its version");
  }
  Tell("path", place.dli_fname);
  Tell("version", std::to_string(version));
}

void ProbeCall(const std::string& number) {
  prctl(PR_SET_DUMPABLE, 0);  // A filter may kill us, which is to leave no core.
  constexpr long kBad = -2;
  const bool is_refused = syscall(std::stol(number), kBad, kBad, kBad, kBad, kBad, kBad) < 0 &&
                          (errno == EPERM || errno == ENOSYS || errno == EACCES);
  if (!is_refused) Tell("allowed", "yes");
}

}  // namespace

int RunProbe(std::span<const std::string> words) {
  if (words.size() == 1 && words[0] == "cpu") {
    ProbeCpu();
  } else if (words.size() == 1 && words[0] == "cuda") {
    ProbeCuda();
  } else if (words.size() == 2 && words[0] == "mpi") {
    ProbeMpi(words[1]);
  } else if (words.size() == 2 && words[0] == "nccl") {
    ProbeNccl(words[1]);
  } else if (words.size() == 2 && words[0] == "call") {
    ProbeCall(words[1]);
  } else {
    throw UsageError(fmt::format("{} is the name of `gpuprof doctor`'s helper", kProbeName));
  }
  return 0;
}

}  // namespace gpuprof
