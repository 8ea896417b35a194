#include "inject/cuda/cupti_search.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "collector/base/small_file.h"
#include "inject/cuda/cupti_library.h"
#include "inject/session/environment.h"

namespace gpuprof::cuda {
namespace {

// Each folder ends in a slash.
using Folders = std::vector<std::string>;

std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }
bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string RealPath(const char* path) {
  char real[PATH_MAX];
  return realpath(path, real) != nullptr ? real : "";
}

void AddPipLayouts(Folders& folders, const std::string& packages) {
  if (!Exists(packages + "/nvidia")) return;
  folders.push_back(packages + "/nvidia/cu13/lib/");
  folders.push_back(packages + "/nvidia/cuda_cupti/lib/");
}

// Adds the folders of each Python under `prefix` whose own folder's name starts with `python`.
void AddPackagesOfPrefix(Folders& folders, const std::string& prefix, std::string_view python) {
  for (const std::string& lib : {prefix + "/lib/", prefix + "/lib64/"}) {
    DIR* listing = opendir(lib.c_str());
    if (listing == nullptr) continue;
    while (const dirent* entry = readdir(listing)) {
      if (!std::string_view(entry->d_name).starts_with(python)) continue;
      AddPipLayouts(folders, lib + entry->d_name + "/site-packages");
      AddPipLayouts(folders, lib + entry->d_name + "/dist-packages");
    }
    closedir(listing);
  }
}

// The interpreter's path as it was started, which in a virtual environment is a link. Empty if
// Python will not say.
std::string PythonExecutable() {
  const auto get = reinterpret_cast<wchar_t* (*)()>(dlsym(RTLD_DEFAULT, "Py_GetProgramFullPath"));
  const wchar_t* wide = get != nullptr ? get() : nullptr;
  char path[PATH_MAX];
  return wide != nullptr && std::wcstombs(path, wide, sizeof path) < sizeof path ? path : "";
}

// Where the running Python would import NVIDIA's packages from, in the order of sys.path. That list
// itself needs the GIL, which the thread that starts CUDA may neither hold nor wait for.
Folders FoldersOfInterpreter() {
  const auto get_version =
      reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "Py_GetVersion"));
  if (get_version == nullptr) return {};
  const std::string version = get_version();
  const std::string python = "python" + version.substr(0, version.find('.', 2));
  Folders folders;
  for (std::string_view rest = GetVariable("PYTHONPATH"); !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(':'));
    if (!entry.empty()) AddPipLayouts(folders, std::string(entry));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
  }

  const std::string executable = PythonExecutable();
  const std::string environment =
      executable.empty() ? std::string(GetVariable("VIRTUAL_ENV")) : Parent(Parent(executable));
  if (Exists(environment + "/pyvenv.cfg")) AddPackagesOfPrefix(folders, environment, python);
  if (GetVariable("PYTHONNOUSERSITE").empty()) {
    const std::string base(GetVariable("PYTHONUSERBASE"));
    AddPackagesOfPrefix(folders, base.empty() ? std::string(GetVariable("HOME")) + "/.local" : base,
                        python);
  }
  const std::string prefix =
      Parent(Parent(RealPath(executable.empty() ? "/proc/self/exe" : executable.c_str())));
  AddPackagesOfPrefix(folders, prefix + "/local", python);  // Where Debian's pip installs.
  AddPackagesOfPrefix(folders, prefix, python);
  if (Exists(prefix + "/conda-meta")) folders.push_back(prefix + "/lib/");
  return folders;
}

// Adds the places beside the loaded runtime and driver, in the layouts of the toolkit, pip and
// conda.
void AddNeighboursOfCuda(Folders& folders) {
  for (const std::string& runtime : LoadedLibraries("libcudart")) {
    for (const char* relative : {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/",
                                 "/../../../extras/CUPTI/lib64/"}) {
      folders.push_back(Parent(runtime) + relative);
    }
  }
  for (const std::string& driver : LoadedLibraries("libcuda.so")) {
    folders.push_back(Parent(driver) + "/");
  }
}

// Adds the package folders that the program has loaded libraries from, and then those of the prefix
// that we are installed in, which is where the wheel's extras go.
void AddOtherPackages(Folders& folders) {
  constexpr std::string_view kPackages = "-packages/";
  for (const std::string& library : LoadedLibraries("")) {
    const size_t found = library.rfind(kPackages);
    if (found == std::string::npos) continue;
    AddPipLayouts(folders, library.substr(0, found + kPackages.size() - 1));
  }
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&AddOtherPackages), &self) != 0) {
    AddPackagesOfPrefix(folders, Parent(Parent(RealPath(self.dli_fname))), "python3");
  }
}

void AddToolkits(Folders& folders) {
  for (const std::string_view root :
       {GetVariable("CUDA_HOME"), GetVariable("CUDA_PATH"), GetVariable("CONDA_PREFIX"),
        std::string_view("/usr/local/cuda")}) {
    if (root.empty()) continue;
    for (const char* relative : {"/extras/CUPTI/lib64/", "/lib64/", "/lib/"}) {
      folders.push_back(std::string(root) + relative);
    }
  }
}

// Adds the loader's own search path. We cannot leave that search to dlopen: a library that is
// opened by its soname keeps that name for good.
void AddLoadersPath(Folders& folders) {
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes;
  if (program != nullptr && dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) == 0) {
    std::vector<Dl_serinfo> list(sizes.dls_size / sizeof sizes + 1, sizes);
    const Dl_serpath* paths = list[0].dls_serpath;
    const unsigned count = dlinfo(program, RTLD_DI_SERINFO, list.data()) == 0 ? sizes.dls_cnt : 0;
    for (unsigned i = 0; i < count; ++i) folders.push_back(std::string(paths[i].dls_name) + "/");
  }
  // Each format of the cache holds its libraries' whole paths, as C strings.
  constexpr size_t kLargestCache = 2 << 20;
  const std::string cache = ReadSmallFile("/etc/ld.so.cache", kLargestCache);
  for (size_t at = 0; (at = cache.find("/libcupti.so.1", at + 1)) != std::string::npos;) {
    const size_t start = cache.find('/', cache.rfind('\0', at) + 1);
    folders.push_back(cache.substr(start, at + 1 - start));
  }
}

}  // namespace

std::vector<std::string> CuptiCandidates() {
  std::vector<std::string> paths;
  const auto add = [&](const std::string& path) {
    if (std::ranges::find(paths, path) == paths.end()) paths.push_back(path);
  };
  const bool runtime_is_12 = !LoadedLibraries("libcudart.so.12").empty();
  const bool runtime_is_known = runtime_is_12 || !LoadedLibraries("libcudart.so.13").empty();
  const char* first = runtime_is_12 ? "libcupti.so.12" : "libcupti.so.13";
  const char* second = runtime_is_12 ? "libcupti.so.13" : "libcupti.so.12";

  // Python's copy is the one that a later import would load, unless it is for another CUDA.
  const Folders interpreter = FoldersOfInterpreter();
  for (const std::string& folder : interpreter) {
    add(folder + first);
    if (!runtime_is_known) add(folder + second);
  }
  Folders folders;
  AddNeighboursOfCuda(folders);
  folders.insert(folders.end(), interpreter.begin(), interpreter.end());
  AddOtherPackages(folders);
  AddToolkits(folders);
  AddLoadersPath(folders);
  for (const std::string& folder : folders) {
    add(folder + first);
    add(folder + second);
  }
  return paths;
}

}  // namespace gpuprof::cuda
