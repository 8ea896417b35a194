#include "viewer-export/input/nsight/report_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "viewer-export/base/error.h"

namespace gpuprof::foreign {
namespace {

namespace fs = std::filesystem;

bool HasNsys() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((fs::path(folder) / "nsys").c_str(), X_OK) == 0) return true;
  }
  return false;
}

// Returns "" if it succeeded, and otherwise the last line that it wrote to `log`.
std::string RunNsys(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "nsys", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return std::strerror(error);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return "";
  std::string last = "it gave no reason";
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("rror") != line.npos || line.find("unrecognised") != line.npos)
      return line.substr(line.rfind('\r') + 1, 300);
    if (!line.empty()) last = line.substr(line.rfind('\r') + 1, 300);
  }
  return last;
}

}  // namespace

void ExportReport(const std::string& path, const std::string& target, const std::string& shown) {
  const std::string blobs = "--include-blobs=true";
  const std::string remedy = fmt::format("run `nsys export --type=sqlite {} {}`", blobs, shown);
  if (!HasNsys()) {
    throw Error(
        fmt::format("{} is a report of Nsight Systems, and nsys is not on the PATH; {} "
                    "where it is installed, and read the .sqlite file",
                    shown, remedy));
  }
  std::vector<std::string> words{
      "nsys", "export",          "--type=sqlite", "--force-overwrite=true", "--output=" + target,
      blobs,  fs::absolute(path)};
  std::string problem = RunNsys(words, target + ".log");
  if (problem.find("include-blobs") != problem.npos) {  // It is from before that option.
    std::erase(words, blobs);
    problem = RunNsys(words, target + ".log");
  }
  if (problem.empty()) return;
  throw Error(
      fmt::format("nsys cannot export {}: {}; {} with an nsys as new as the one that recorded it",
                  shown, problem, remedy));
}

void DropExportedReports(std::vector<std::string>& files) {
  const std::set<std::string> all(files.begin(), files.end());
  std::erase_if(files, [&](const std::string& file) {
    if (!file.ends_with(".nsys-rep") && !file.ends_with(".qdrep")) return false;
    for (const char* suffix : {".sqlite", ".sqlite.gz", ".sqlite.zst"}) {
      const fs::path exported = fs::path(file).replace_extension(suffix);
      if (!all.contains(exported)) continue;
      // A newer report may be of a later run. If it is not, its events will show that it is a copy.
      std::error_code error;
      return fs::last_write_time(exported, error) >= fs::last_write_time(file, error) || !HasNsys();
    }
    return false;
  });
}

}  // namespace gpuprof::foreign
