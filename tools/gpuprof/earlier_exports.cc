#include "tools/gpuprof/earlier_exports.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <set>

#include "tools/gpuprof/messages.h"
#include "viewer-export/input/inputs.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExportAttribute = "user.gpuprof.export";

// What a mark starts with. It changes when the file is edited, renamed or overwritten.
std::string StateOfFile(const fs::path& path) {
  struct stat status{};
  lstat(path.c_str(), &status);
  return fmt::format("{} {} {}.{:09} ", path.filename().native(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::string MarkOn(const fs::path& path) {
  std::array<char, 512> mark;
  const ssize_t size = lgetxattr(path.c_str(), kExportAttribute, mark.data(), mark.size());
  return {mark.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

// The "_trace.json" of "rank3_trace.json", or "".
std::string_view AfterRank(std::string_view name) {
  constexpr std::string_view kRank = "rank";
  const size_t end = name.find_first_not_of("0123456789", kRank.size());
  return name.starts_with(kRank) && end != name.npos && end > kRank.size() ? name.substr(end) : "";
}

}  // namespace

void ReplaceEarlierExports(const fs::path& folder, const Run& run,
                           const std::vector<std::string>& written, const InputGuard& inputs) {
  constexpr size_t kLongestId = 200;
  const std::string identity = fmt::format("{} {}", run.started_at, run.id.substr(0, kLongestId));
  std::set<std::string_view> names(written.begin(), written.end()), suffixes;
  for (const std::string& name : written) {
    const std::string mark = StateOfFile(folder / name) + identity;
    // Where the file system has no attributes, a later run warns in place of removing.
    lsetxattr((folder / name).c_str(), kExportAttribute, mark.data(), mark.size(), 0);
    if (!AfterRank(name).empty()) suffixes.insert(AfterRank(name));
  }

  size_t removed = 0;
  std::set<std::string> doubtful;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::string name = path.filename();
    if (names.contains(name) || (AfterRank(name).empty() && !name.starts_with("all_"))) continue;
    const std::string mark = MarkOn(path), state = StateOfFile(path);
    if (mark == state + identity || inputs.IsRead(path)) continue;
    if (std::error_code ignored; mark.starts_with(state) && fs::remove(path, ignored)) {
      ++removed;
    } else if (suffixes.contains(AfterRank(name)) && !IsRecording(path)) {
      doubtful.insert(name);
    }
  }
  if (removed != 0) {
    Say(fmt::format("removed {} {} of an earlier run from {}", removed,
                    removed == 1 ? "export" : "exports", folder.native()));
  }
  if (doubtful.empty()) return;
  Warn(
      fmt::format("{} also holds {}{}, which may be from another run; gpuprof removes only what it "
                  "knows that it wrote",
                  folder.native(), *doubtful.begin(),
                  doubtful.size() == 1 ? "" : fmt::format(" and {} more", doubtful.size() - 1)));
}

}  // namespace gpuprof
