#include "inject/cuda/cupti_library.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "collector/log.h"
#include "inject/process/environment.h"
#include "inject/process/launchers.h"

namespace gpuprof::cuda {
namespace {

constexpr std::string_view kInstallHint =
    "Install the one for your CUDA (pip install nvidia-cuda-cupti for 13, nvidia-cuda-cupti-cu12 "
    "for 12) and set GPROF_CUPTI to its libcupti.so";

std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/')); }

// Where Python's packages may be: those that the program has loaded from, then those of the prefix
// that we are installed in, which is where the wheel's extras go.
std::vector<std::string> PackageFolders() {
  constexpr std::string_view kPackages = "-packages/";
  std::vector<std::string> folders;
  for (const std::string& library : LoadedLibraries("")) {
    const size_t found = library.rfind(kPackages);
    if (found != std::string::npos) folders.push_back(library.substr(0, found + kPackages.size()));
  }
  Dl_info self{};
  char own_path[PATH_MAX];
  if (dladdr(reinterpret_cast<void*>(&PackageFolders), &self) == 0 ||
      realpath(self.dli_fname, own_path) == nullptr) {
    return folders;
  }
  for (const char* name : {"/lib/", "/lib64/"}) {
    const std::string lib = FolderOf(FolderOf(own_path)) + name;
    DIR* listing = opendir(lib.c_str());
    if (listing == nullptr) continue;
    while (const dirent* entry = readdir(listing)) {
      if (!std::string_view(entry->d_name).starts_with("python3")) continue;
      for (const char* packages : {"/site-packages/", "/dist-packages/"}) {
        const std::string folder = lib + entry->d_name + packages;
        if (access((folder + "nvidia").c_str(), F_OK) == 0) folders.push_back(folder);
      }
    }
    closedir(listing);
  }
  return folders;
}

// Beside the program's CUDA libraries, in the layouts of the toolkit, pip and conda; then among
// Python's packages; then in toolkits; then, as "", wherever the loader looks.
std::vector<std::string> CandidateFolders() {
  std::vector<std::string> folders;
  const auto add = [&](const std::string& folder) {
    if (std::ranges::find(folders, folder) == folders.end()) folders.push_back(folder);
  };
  for (const std::string& runtime : LoadedLibraries("libcudart")) {
    for (const char* relative : {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/",
                                 "/../../../extras/CUPTI/lib64/"}) {
      add(FolderOf(runtime) + relative);
    }
  }
  for (const std::string& driver : LoadedLibraries("libcuda.so")) add(FolderOf(driver) + "/");
  for (const std::string& packages : PackageFolders()) {
    add(packages + "nvidia/cu13/lib/");
    add(packages + "nvidia/cuda_cupti/lib/");
  }
  for (const std::string_view root :
       {GetVariable("CUDA_HOME"), GetVariable("CUDA_PATH"), GetVariable("CONDA_PREFIX"),
        std::string_view("/usr/local/cuda")}) {
    if (root.empty()) continue;
    for (const char* relative : {"/extras/CUPTI/lib64/", "/lib64/", "/lib/"}) {
      add(std::string(root) + relative);
    }
  }
  add("");
  return folders;
}

// Returns an empty string, or why it cannot be used.
std::string Load(Cupti& cupti, const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const char* error = dlerror();
    return error != nullptr ? error : "cannot be loaded";
  }
#define GPROF_RESOLVE(name)                                                           \
  cupti.name = reinterpret_cast<decltype(cupti.name)>(dlsym(library, "cupti" #name)); \
  if (cupti.name == nullptr) return path + " has no cupti" #name;
  GPROF_CUPTI_FUNCTIONS(GPROF_RESOLVE)
#undef GPROF_RESOLVE

  // CUPTI 13.5 does not even tell its version unless it can use the driver.
  if (const CUptiResult result = cupti.GetVersion(&cupti.version); result != CUPTI_SUCCESS) {
    return path + " is probably too new for the driver: " + cupti.Describe(result);
  }
  // Records of other major versions may be laid out differently.
  constexpr uint32_t kCuda12 = 18, kCuda14 = 140000;
  if (cupti.version < kCuda12 || cupti.version >= kCuda14) return path + " is not CUPTI 12 or 13";
  return "";
}

std::string ListFolders(const std::vector<std::string>& paths) {
  constexpr size_t kLongest = 1500;
  if (paths.size() == 1) return paths[0];
  std::string list;
  for (const std::string& path : paths) {
    const std::string folder =
        path.find('/') == std::string::npos ? "the loader's path" : FolderOf(path);
    if ((list + ",").find(" " + folder + ",") != std::string::npos) continue;
    list += (list.empty() ? " " : ", ") + folder;
  }
  return "libcupti.so.13 and .12 in" + list.substr(0, kLongest);
}

}  // namespace

std::string Cupti::Describe(CUptiResult result) const {
  const char* text = nullptr;
  if (GetResultString(result, &text) == CUPTI_SUCCESS && text != nullptr) return text;
  return "CUPTI error " + std::to_string(result);
}

std::vector<std::string> LoadedLibraries(std::string_view prefix) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(module->dlpi_name);
        return 0;
      },
      &paths);
  std::erase_if(paths,
                [&](const std::string& path) { return !BaseName(path).starts_with(prefix); });
  return paths;
}

std::vector<std::string> CuptiCandidates(const std::string& chosen) {
  // A second copy would not get the driver's attention.
  std::vector<std::string> paths = LoadedLibraries("libcupti");
  if (!paths.empty()) return paths;
  if (!chosen.empty()) return {chosen};
  const bool runtime_is_12 = !LoadedLibraries("libcudart.so.12").empty();
  for (const std::string& folder : CandidateFolders()) {
    paths.push_back(folder + (runtime_is_12 ? "libcupti.so.12" : "libcupti.so.13"));
    paths.push_back(folder + (runtime_is_12 ? "libcupti.so.13" : "libcupti.so.12"));
  }
  return paths;
}

std::string ConnectToCupti(Cupti& cupti, const std::string& chosen, CUpti_CallbackFunc callback) {
  const std::vector<std::string> paths = CuptiCandidates(chosen);
  std::string refusal, load_error;
  for (const std::string& path : paths) {
    // After a refusal only an older major version is worth trying.
    if (!refusal.empty() && !path.ends_with(".12")) continue;
    if (const std::string error = Load(cupti, path); !error.empty()) {
      if (access(path.c_str(), F_OK) == 0) load_error = " (" + error + ")";
      continue;
    }
    const CUptiResult result = cupti.Subscribe(&cupti.subscriber, callback, nullptr);
    if (result == CUPTI_SUCCESS) {
      Debug({"tracing CUDA with ", path});
      return "";
    }
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
      return "another tool has subscribed to " + path +
             ", which allows only one. Run without Nsight, torch.profiler or other CUPTI tools";
    }
    refusal = path + " is probably too new for the driver (" + cupti.Describe(result) + ")";
    constexpr uint32_t kCuda13 = 130000;
    if (cupti.version < kCuda13) break;
  }
  return (refusal.empty() ? "no usable libcupti was found" + load_error : refusal) + ". " +
         std::string(kInstallHint) + ". Tried " + ListFolders(paths);
}

}  // namespace gpuprof::cuda
