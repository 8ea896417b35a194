#include "tools/gpuprof/prepare.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "collector/format/file.h"
#include "inject/detect/torch_shim.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/shim_source.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;

// The last line that a shell command prints, or nothing if it fails.
std::optional<std::string> LastLineOf(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): $CXX is a command line, and the rest is quoted.
  FILE* output = popen(("unset LD_PRELOAD; " + command + " </dev/null").c_str(), "re");
  if (output == nullptr) return std::nullopt;
  std::string last;
  for (char line[8192]; std::fgets(line, sizeof line, output) != nullptr;) last = Trim(line);
  // The status is unknown if our parent left SIGCHLD ignored.
  return pclose(output) > 0 ? std::nullopt : std::optional(last);
}

std::optional<std::string> AskPython(const std::string& python, std::string_view code) {
  return LastLineOf(fmt::format("{} -c {} 2>/dev/null", ShellWord(python), ShellWord(code)));
}

// Without importing it, which would cost every rank seconds.
std::optional<fs::path> FindTorch(const std::string& python) {
  const auto origin =
      AskPython(python, "import importlib.util as u; print(u.find_spec('torch').origin)");
  if (!origin) return std::nullopt;
  const fs::path package = fs::path(*origin).parent_path();
  std::error_code error;
  return fs::exists(package / shim::kTorchLibrary, error) ? std::optional(package) : std::nullopt;
}

// Others see the shim only when it is whole, even where the lock does not work.
void Compile(const std::string& python, const fs::path& package, const std::string& key,
             const std::string& path, const std::string& log) {
  const auto abi = AskPython(python, "import torch; print(int(torch.compiled_with_cxx11_abi()))");
  const std::string stem = fmt::format("{}.{:08x}", path, std::random_device()());
  const std::string source = stem + ".cc", built = stem + ".tmp";
  std::ofstream(source) << kShimSource;
  const std::string command = fmt::format(
      "{} -O1 -DNDEBUG -shared -fPIC -fvisibility=hidden -w -D_GLIBCXX_USE_CXX11_ABI={} {} "
      "-isystem {} {} -o {} -L{} -ltorch_cpu -lc10",
      Variable("CXX").empty() ? "c++" : Variable("CXX"), abi == "0" ? 0 : 1,
      ShellWord("-DGPROF_SHIM_MARK=\"" + shim::MarkOf(key) + '"'),
      ShellWord((package / "include").string()), ShellWord(source), ShellWord(built),
      ShellWord((package / "lib").string()));
  std::error_code error;
  if (!abi) {
    std::ofstream(log) << python << " cannot import torch\n";
  } else if (LastLineOf(fmt::format("{{ {0} -std=c++17 || {0} -std=c++20; }} >{1} 2>&1", command,
                                    ShellWord(log)))) {
    fs::rename(built, path, error);
  }
  for (const std::string& file : {source, built}) fs::remove(file, error);
}

// Returns the shim's path. Of the ranks that start together, one builds while the others wait.
std::string Prepare(const std::string& python, const fs::path& package, const Settings& settings) {
  const std::string key = shim::KeyOf(package / shim::kTorchLibrary);
  std::string path = shim::PathOf(settings.cache, key);
  if (path.empty()) throw Error("the shape shim has no folder to go to; set GPROF_CACHE");
  if (shim::IsBuiltFor(path, key)) return path;

  std::error_code error;
  const fs::path folder = fs::path(path).parent_path();
  fs::create_directories(folder, error);
  const format::File lock(open((path + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock) {
    throw Error(fmt::format("cannot keep the shape shim in {}: {}; set GPROF_CACHE",
                            folder.string(), std::strerror(errno)));
  }
  const std::string log = path + ".log";
  const bool waited = flock(lock.Get(), LOCK_EX | LOCK_NB) != 0 && flock(lock.Get(), LOCK_EX) == 0;
  // After another's failure, each rank in turn would only fail again.
  if (!shim::IsBuiltFor(path, key) && !(waited && fs::exists(log, error))) {
    if (settings.log != LogLevel::kQuiet) Say("building the shape shim for " + package.string());
    Compile(python, package, key, path, log);
  }
  if (!shim::IsBuiltFor(path, key)) {
    throw Error("the shape shim did not build; it needs a C++ compiler (c++, or set CXX). See " +
                log);
  }
  fs::remove(log, error);
  return path;
}

bool IsPython(std::string_view word) {
  const std::string name = fs::path(word).filename();
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == name.npos;
}

// The words of the "#!" line of a command, which is looked for in PATH.
std::vector<std::string> InterpreterOf(const std::string& command) {
  std::ifstream script(LastLineOf("command -v " + ShellWord(command)).value_or(""));
  char line[256] = {};
  script.get(line, sizeof line);
  if (!std::string_view(line).starts_with("#!")) return {};
  const std::vector<std::string_view> words = Split(line + 2, ' ');
  return {words.begin(), words.end()};
}

std::string GuessPython(const std::vector<std::string>& program) {
  if (IsPython(program[0])) return program[0];
  for (const std::vector<std::string>& words : {InterpreterOf(program[0]), program}) {
    if (const auto word = std::ranges::find_if(words, IsPython); word != words.end()) return *word;
  }
  return "python3";
}

}  // namespace

void PrepareForProgram(const std::vector<std::string>& program, const Settings& settings) {
  const std::string python = GuessPython(program);
  try {
    // If the program finds a PyTorch where we found none, the library says what to do.
    if (const auto package = FindTorch(python)) Prepare(python, *package, settings);
  } catch (const Error& error) {
    if (settings.log != LogLevel::kQuiet) Warn(error.what());
  }
}

int RunPrepare(const Arguments& arguments) {
  Settings settings = ParseSettings(environ).settings;
  if (arguments.cache) settings.cache = *arguments.cache;
  const std::string python = arguments.python.value_or("python3");
  const auto package = FindTorch(python);
  if (!package) {
    throw Error(python +
                " does not run, or has no PyTorch; name the program's Python with --python");
  }
  fmt::print("{}\n", Prepare(python, *package, settings));
  return 0;
}

}  // namespace gpuprof
