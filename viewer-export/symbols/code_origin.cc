#include "viewer-export/symbols/code_origin.h"

#include <algorithm>
#include <initializer_list>

#include "viewer-export/symbols/python_packages.h"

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

// A conda environment, which can be anywhere, has its own copies of what Python and NumPy link.
bool IsLinkedByPython(std::string_view name) {
  return StartsWithAny(
      name, {"libffi.", "libz.", "libzstd.", "libbz2.", "liblzma.", "libssl.", "libcrypto.",
             "libsqlite3.", "libexpat.", "libmpdec.", "libopenblas", "libblas.", "libcblas.",
             "liblapack.", "libblis.", "libmkl_", "libtbb"});
}

bool IsInstalledBinary(const Module& module) {
  return IsLinkedByPython(module.FileName()) ||
         StartsWithAny(module.path, {"[", "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/bin/",
                                     "/usr/bin/", "/usr/local/cuda", "/opt/nvidia/"}) ||
         ContainsAny(module.path, {"/lib-dynload/"}) || PathInPackages(module.path) ||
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
  return StartsWithAny(
             file, {"/usr/include/", "/usr/lib/", "/usr/local/cuda", "/rustc/", "/rust/deps/"}) ||
         ContainsAny(file, {"/include/c++/", "/site-packages/", "/dist-packages/", "/include/crt/",
                            "/include/cuda_", "/include/cccl/", "/include/thrust/", "/include/cub/",
                            "/nvtx3/", ".cudafe1.stub.c", "cargo/registry/", "cargo/git/"});
}

bool IsLibraryFunction(std::string_view function) {
  return function == "_start" ||
         StartsWithAny(function, {"std::", "__gnu_cxx::", "__libc_", "thrust::", "cub::", "nvtx3::",
                                  "cudaLaunchKernel", "__cudaLaunchKernel"});
}

// Inductor names each file in its cache, wherever that is, by a "c" and 51 digits of a hash in base
// 32. Triton's cache has a launcher for each kernel.
bool IsGeneratedFile(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  const std::string_view stem = name.substr(0, name.find('.'));
  return (stem.size() == 52 && stem.starts_with('c') &&
          stem.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == std::string_view::npos) ||
         StartsWithAny(name, {"__triton_launcher.", "cuda_utils.cpython-", "cuda_utils.so",
                              "__autograph_generated_file"});
}

// Code without a file has a name in angle brackets. These are the ones that a person types.
// cloudpickle gives the last to the functions that a script sends to workers, as with Ray or
// joblib.
bool IsTypedIn(std::string_view file) {
  return StartsWithAny(file, {"<string>", "<stdin", "<python-input-", "<console>", "<input>",
                              "<ipython-input-", "<command-", "<cell", "<timed ", "<magic-timeit",
                              "<timeit-src>", "<doctest ", "<dynamic-code>"});
}

// Whether a function in "<string>" is a method that dataclasses or namedtuple has written. Before
// 3.11 a function has no class in its name.
bool IsGeneratedMethod(const SourceFrame& frame) {
  const std::string_view function = frame.function.View();
  return function.starts_with("__create_fn__") || (function == "<lambda>" && frame.line == 1) ||
         (function.starts_with("__") && function.ends_with("__") && !ContainsAny(function, {"."}));
}

bool StartsWorker(std::string_view file) {
  return ContainsAny(file, {"multiprocessing/spawn.py", "multiprocessing/forkserver.py",
                            "multiprocessing/resource_tracker.py"});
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
  if (file.starts_with('<')) return IsTypedIn(file);
  return !IsGeneratedFile(file) && !ContainsAny(file, {"/lib/python3", "/lib64/python3"}) &&
         !PathInPackages(file);
}

void DisownGeneratedStrings(Stack& stack) {
  bool is_inside_script = false;
  StackFrame* caller = nullptr;
  for (StackFrame& frame : stack) {
    if (!frame.is_python) continue;
    if (frame.file.View() == "<string>") {
      if (is_inside_script || IsGeneratedMethod(frame)) frame.is_user_code = false;
    } else if (frame.is_user_code) {
      is_inside_script = true;
    } else if (caller != nullptr && caller->file.View() == "<string>" &&
               StartsWorker(frame.file.View())) {
      caller->is_user_code = false;
    }
    caller = &frame;
  }
}

bool IsLaunchStub(std::string_view function) { return ContainsAny(function, {"__device_stub_"}); }

bool IsUserCode(const Module& module, const SourceFrame& frame,
                const std::vector<std::string>& user_paths) {
  const std::string_view function = frame.function.View(), file = frame.file.View();
  if (IsInsideCuda(module, frame) || IsLaunchStub(function)) return false;
  if (user_paths.empty()) {
    return !IsInstalledBinary(module) && !IsGeneratedFile(module.path) &&
           !IsInstalledSource(file) && !IsLibraryFunction(function);
  }
  return std::ranges::any_of(user_paths, [&](const std::string& path) {
    return IsUnder(file, path) ||
           (IsUnder(module.path, path) && !IsInstalledSource(file) && !IsLibraryFunction(function));
  });
}

}  // namespace gpuprof
