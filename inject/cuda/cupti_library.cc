#include "inject/cuda/cupti_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>

#include "collector/base/log.h"
#include "inject/cuda/cupti_search.h"
#include "inject/linking/base_name.h"
#include "inject/linking/hook.h"
#include "inject/linking/imports.h"

namespace gpuprof::cuda {
namespace {

constexpr std::string_view kHowToInstall =
    "(pip install nvidia-cuda-cupti for 13, nvidia-cuda-cupti-cu12 for 12) and set GPROF_CUPTI to "
    "its libcupti.so";

// The CUDA that came with this CUPTI, as in CUDA_VERSION. Before 13, CUPTI only counted releases.
int CudaVersionOf(uint32_t api_version) {
  constexpr uint32_t kCuda12_2 = 20, kCuda12_9 = 27, kCuda13 = 130000;
  if (api_version >= kCuda13) return api_version / 10000 * 1000 + api_version / 100 % 100 * 10;
  return api_version < kCuda12_2 ? 12000
                                 : 12020 + 10 * (std::min(api_version, kCuda12_9) - kCuda12_2);
}

std::string VersionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// Loads the CUPTI at `path`. Returns an empty string, or why it cannot be used.
std::string Load(Cupti& cupti, const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const char* error = dlerror();
    return error != nullptr ? error : "cannot be loaded";
  }
#define GPROF_RESOLVE(name)                                                                 \
  cupti.name = reinterpret_cast<decltype(cupti.name)>(NextDlsym()(library, "cupti" #name)); \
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

// Hides the sonames of the copies that we loaded, in a process that had no CUPTI of its own. The
// library at `path` may be a wrapper that has loaded another.
void HideCopies(const std::string& path) {
  std::vector<std::string> copies = LoadedLibraries("libcupti");
  copies.push_back(path);
  for (const std::string& copy : copies) {
    void* library = dlopen(copy.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr && !HideSoname(library)) LogDebug({copy, " keeps its soname"});
  }
}

// What the refusals so far say about the copies that are still to be tried.
class Refusals {
 public:
  explicit Refusals(int driver_version) : driver_version_(driver_version) {}

  bool RuleOut(uint32_t version) const {
    return version <= too_old_ || version >= too_new_ || std::ranges::count(others_, version) != 0;
  }

  void Add(const std::string& path, const Cupti& cupti, CUptiResult result) {
    const int release = CudaVersionOf(cupti.version);
    const bool did_not_start =
        result == CUPTI_ERROR_NOT_INITIALIZED || result == CUPTI_ERROR_UNKNOWN;
    const char *verdict = " could not start",
               *remedy = "If the error does not explain it, install another ";
    if (did_not_start && driver_version_ != 0 && release > driver_version_) {
      too_new_ = cupti.version;
      verdict = " is too new for the driver";
      remedy = "Install the one for the driver's CUDA ";
    } else if (result == CUPTI_ERROR_INVALID_DEVICE) {
      too_old_ = cupti.version;
      verdict = " is probably too old for this GPU";
      remedy = "Install a newer one ";
    } else {
      others_.push_back(cupti.version);
    }
    // The first copy is the best, so it is the one whose trouble the user should hear.
    if (!first_.empty()) return;
    first_ = path + verdict + " (CUPTI " + VersionText(release) + ", a driver for CUDA " +
             VersionText(driver_version_) + ": " + cupti.Describe(result) + "). " + remedy +
             std::string(kHowToInstall);
  }

  const std::string& First() const { return first_; }

 private:
  const int driver_version_;
  uint32_t too_old_ = 0, too_new_ = UINT32_MAX;
  std::vector<uint32_t> others_;
  std::string first_;
};

// Keeps the paths that exist, and of several to one file only the first.
std::vector<std::string> DistinctFiles(std::vector<std::string> paths) {
  std::vector<std::pair<dev_t, ino_t>> seen;
  std::erase_if(paths, [&](const std::string& path) {
    struct stat file{};
    if (stat(path.c_str(), &file) != 0) return true;
    seen.emplace_back(file.st_dev, file.st_ino);
    return std::ranges::count(seen, seen.back()) > 1;
  });
  return paths;
}

std::string ListOf(const std::vector<std::string>& items) {
  constexpr size_t kLongest = 1200;
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : ", ") + item;
  return list.substr(0, kLongest);
}

std::string WhereWeLooked(const std::vector<std::string>& paths) {
  if (paths.size() == 1) return "Looked for " + paths[0];
  std::vector<std::string> folders;
  for (const std::string& path : paths) {
    const std::string folder = path.substr(0, path.rfind('/'));
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  return "Looked for libcupti.so.13 and .12 in " + ListOf(folders);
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

std::optional<Refusal> ConnectToCupti(Cupti& cupti, const std::string& chosen, int driver_version,
                                      CUpti_CallbackFunc callback) {
  // The program's own copy is the one that its clients will use, and the driver serves only one.
  std::vector<std::string> paths = LoadedLibraries("libcupti");
  const bool is_loaded = !paths.empty();
  if (!is_loaded) paths = chosen.empty() ? CuptiCandidates() : std::vector{chosen};

  const std::vector<std::string> files = is_loaded ? paths : DistinctFiles(paths);
  Refusals refusals(driver_version);
  std::string load_error;
  std::vector<std::string> tried;
  for (const std::string& path : files) {
    tried.push_back(path);
    const std::string error = Load(cupti, path);
    if (!is_loaded) HideCopies(path);
    if (!error.empty()) {
      LogDebug({"passed over ", error});
      if (load_error.empty()) load_error = " (" + error + ")";
      continue;
    }
    if (refusals.RuleOut(cupti.version)) continue;
    const CUptiResult result = cupti.Subscribe(&cupti.subscriber, callback, nullptr);
    if (result == CUPTI_SUCCESS) {
      LogDebug({"tracing CUDA with ", path});
      return std::nullopt;
    }
    LogDebug({path, " refused: ", cupti.Describe(result)});
    if (result != CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
      refusals.Add(path, cupti, result);
      continue;
    }
    if (!refusals.First().empty()) break;  // The other subscriber may be a copy that we tried.
    return Refusal{"another tool has subscribed to " + path +
                       ", which allows only one. Run without Nsight or other CUPTI tools",
                   true};
  }
  if (refusals.First().empty()) {
    return Refusal{"no usable libcupti was found" + load_error +
                       ". Install the one for your CUDA " + std::string(kHowToInstall) + ". " +
                       WhereWeLooked(paths),
                   false};
  }
  return Refusal{
      refusals.First() + (is_loaded ? ". The program loaded this copy, so it is the one to replace"
                                    : ". Tried " + ListOf(tried)),
      false};
}

}  // namespace gpuprof::cuda
