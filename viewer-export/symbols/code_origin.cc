#include "viewer-export/symbols/code_origin.h"

#include <algorithm>
#include <initializer_list>

namespace gpuprof {
namespace {

using Words = std::initializer_list<std::string_view>;

bool StartsWithAny(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view p) { return text.starts_with(p); });
}

bool ContainsAny(std::string_view text, Words parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool IsUnder(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || folder.ends_with('/') || path[folder.size()] == '/');
}

bool IsInstalledBinary(const Module& module) {
  return StartsWithAny(module.path, {"[", "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/bin/",
                                     "/usr/bin/", "/usr/local/cuda", "/opt/nvidia/"}) ||
         ContainsAny(module.path, {"/site-packages/", "/dist-packages/", "/lib-dynload/"}) ||
         StartsWithAny(module.FileName(),
                       {"ld-linux",   "libc.so",     "libm.so",      "libpthread",    "libdl.so",
                        "libstdc++",  "libc++",      "libgcc_s",     "libgomp",       "libomp",
                        "libiomp",    "libgfortran", "libcublas",    "libcudnn",      "libcufft",
                        "libcurand",  "libcusolver", "libcusparse",  "libcutensor",   "libnccl",
                        "libnvidia-", "libnvrtc",    "libnvJitLink", "libnvToolsExt", "libnvshmem",
                        "libmpi",     "libopen-",    "libpmix",      "libucp.",       "libuct.",
                        "libfabric",  "mca_",        "libpython",    "python3",       "libtorch",
                        "libc10"});
}

// Such code is compiled or inlined into the user's binary.
bool IsInstalledSource(std::string_view file) {
  return StartsWithAny(file, {"/usr/include/", "/usr/lib/", "/usr/local/cuda"}) ||
         ContainsAny(file, {"/include/c++/", "/site-packages/", "/dist-packages/", "/include/crt/",
                            "/include/cuda_", "/include/cccl/", "/include/thrust/", "/include/cub/",
                            "/nvtx3/", ".cudafe1.stub.c"});
}

bool IsLibraryFunction(std::string_view function) {
  return function == "_start" ||
         StartsWithAny(function, {"std::", "__gnu_cxx::", "__libc_", "thrust::", "cub::", "nvtx3::",
                                  "cudaLaunchKernel", "__cudaLaunchKernel"});
}

}  // namespace

bool IsInsideCuda(const Module& module, const SourceFrame& frame) {
  return module.is_profiler ||
         StartsWithAny(module.FileName(), {"libcupti.", "libcupti-", "libcuda.", "libcudart"}) ||
         StartsWithAny(frame.function.View(), {"libcudart_static_", "__cudart", "cudart::"});
}

bool IsInterpreter(const Module& module, const SourceFrame& frame) {
  // A program that embeds Python may have linked it into its own binary.
  return StartsWithAny(module.FileName(), {"libpython", "python3"}) ||
         module.FileName() == "python" ||
         StartsWithAny(frame.function.View(), {"_Py", "PyEval_", "PyObject_", "PyRun_"});
}

bool IsUserScript(std::string_view file, const std::vector<std::string>& user_paths) {
  if (!user_paths.empty()) {
    return std::ranges::any_of(user_paths,
                               [&](const std::string& path) { return IsUnder(file, path); });
  }
  return !file.starts_with("<frozen ") && !ContainsAny(file, {"/site-packages/", "/dist-packages/",
                                                              "/lib/python3", "/lib64/python3"});
}

bool IsLaunchStub(std::string_view function) { return ContainsAny(function, {"__device_stub_"}); }

bool IsUserCode(const Module& module, const SourceFrame& frame,
                const std::vector<std::string>& user_paths) {
  const std::string_view function = frame.function.View(), file = frame.file.View();
  if (IsInsideCuda(module, frame) || IsLaunchStub(function)) return false;
  if (user_paths.empty()) {
    return !IsInstalledBinary(module) && !IsInstalledSource(file) && !IsLibraryFunction(function);
  }
  return std::ranges::any_of(user_paths, [&](const std::string& path) {
    return IsUnder(file, path) ||
           (IsUnder(module.path, path) && !IsInstalledSource(file) && !IsLibraryFunction(function));
  });
}

}  // namespace gpuprof
