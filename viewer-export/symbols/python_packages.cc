#include "viewer-export/symbols/python_packages.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

// Each line of a RECORD begins with a path. A project's own editable install lists no package.
std::set<std::string> InstalledIn(const fs::path& folder) {
  std::set<std::string> packages;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() != ".dist-info") continue;
    std::ifstream record(entry->path() / "RECORD");
    for (std::string line; std::getline(record, line);)
      packages.insert(line.substr(0, line.find('/')));
  }
  return packages;
}

// Only a package's parent is listed, since other folders on a cluster can be huge.
bool IsInstalledPackage(const fs::path& folder) {
  static std::mutex mutex;
  static std::map<fs::path, bool> known;
  static std::map<fs::path, std::set<std::string>> installed;
  const std::lock_guard lock(mutex);
  const auto [answer, is_new] = known.try_emplace(folder, false);
  if (!is_new) return answer->second;
  std::error_code error;
  if (folder.extension() != ".libs" && !fs::exists(folder / "__init__.py", error)) return false;
  const auto [siblings, is_first] = installed.try_emplace(folder.parent_path());
  if (is_first) siblings->second = InstalledIn(siblings->first);
  return answer->second = siblings->second.contains(folder.filename());
}

}  // namespace

std::optional<std::string_view> PathInPackages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t found = path.rfind(folder); found != path.npos)
      return path.substr(found + folder.size());
  }
  if (!path.starts_with('/')) return std::nullopt;
  for (size_t start = 1, end = 0; (end = path.find('/', start)) != path.npos; start = end + 1) {
    if (IsInstalledPackage(path.substr(0, end))) return path.substr(start);
  }
  return std::nullopt;
}

}  // namespace gpuprof
