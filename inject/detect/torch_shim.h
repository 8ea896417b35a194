// Where the shape shim for a build of PyTorch is kept. The library and gpuprof must agree on it.
#pragma once

#include <string>
#include <string_view>

namespace gpuprof::shim {

inline constexpr int kVersion = 1;
// Relative to PyTorch's package.
inline constexpr std::string_view kTorchLibrary = "lib/libtorch_cpu.so";

// Tells builds apart: by build id, or else by size and time of change. Returns "" if the library is
// unreadable.
std::string KeyOf(const std::string& torch_library);

// `cache` is GPROF_CACHE. Empty if neither it nor the environment names a folder.
std::string PathOf(const std::string& cache, const std::string& key);

// The text that a shim holds to say what it was built for.
std::string MarkOf(const std::string& key);
bool IsBuiltFor(const std::string& shim_path, const std::string& key);

}  // namespace gpuprof::shim
