#include "tools/gpuprof/output_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "viewer-export/base/error.h"
#include "viewer-export/input/inputs.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

// The classes of users, as a umask, that cannot read a file or cannot pass through a folder. The
// group is `group`, whose members may be anyone if the file has another.
mode_t ShutOutBy(const fs::path& path, gid_t group) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return S_IRWXG | S_IRWXO;
  const bool is_folder = S_ISDIR(status.st_mode);
  const bool lets_group = (status.st_mode & (is_folder ? S_IXGRP : S_IRGRP)) != 0;
  const bool lets_others = (status.st_mode & (is_folder ? S_IXOTH : S_IROTH)) != 0;
  if (lets_group && lets_others) return 0;
  return lets_group && status.st_gid == group ? S_IRWXO : S_IRWXG | S_IRWXO;
}

gid_t GroupOfFilesIn(const fs::path& folder) {
  struct stat status{};
  const bool inherits = stat(folder.c_str(), &status) == 0 && (status.st_mode & S_ISGID) != 0;
  return inherits ? status.st_gid : getegid();
}

// The real path, and the folders above it.
void AddWayTo(const fs::path& path, std::set<fs::path>& ways) {
  std::error_code error;
  fs::path step = fs::canonical(path, error);
  while (ways.insert(step).second) step = step.parent_path();
}

}  // namespace

void CreateOutputFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    throw Error(fmt::format("cannot create the folder {}: {}; choose another with -o",
                            folder.native(), error.message()));
  }
}

void LimitReadersToThoseOf(Traces traces, const fs::path& folder) {
  // A folder that guards the output too needs no help from the files' modes.
  std::set<fs::path> to_output, to_traces;
  AddWayTo(folder, to_output);
  for (const Trace& trace : traces) AddWayTo(trace.path, to_traces);
  const gid_t group = GroupOfFilesIn(folder);
  mode_t mask = umask(S_IRWXG | S_IRWXO);
  for (const fs::path& path : to_traces) {
    if (!to_output.contains(path)) mask |= ShutOutBy(path, group);
  }
  umask(mask);
}

void InputGuard::Add(Traces traces) {
  for (const Trace& trace : traces) {
    struct stat status{};
    if (stat(trace.path.c_str(), &status) == 0) files_.emplace(status.st_dev, status.st_ino);
  }
}

bool InputGuard::IsRead(const fs::path& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && files_.contains({status.st_dev, status.st_ino});
}

std::unique_ptr<Output> InputGuard::Create(const fs::path& path) const {
  if (IsRead(path) || IsRecording(path)) {
    throw Error(
        fmt::format("{} is a recording, which an output would replace; choose another "
                    "folder with -o",
                    path.native()));
  }
  return FileOutput(path);
}

}  // namespace gpuprof
