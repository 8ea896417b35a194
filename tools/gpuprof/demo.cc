// `gpuprof demo`. The job is in Python, and so is the script that shows it, in tools/example/demo.
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/library_path.h"
#include "viewer-export/base/error.h"

namespace gpuprof {

int RunDemo(const Arguments& arguments) {
  // A Python that is too old cannot parse the script, so the script cannot say so itself.
  static constexpr const char* kStart = R"(
import runpy, sys
if sys.version_info < (3, 9):
    sys.exit("gpuprof: the demo needs Python 3.9 or later; name one with --python")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
)";
  const auto prefix = std::filesystem::path(FindLibrary()).parent_path().parent_path();
  const std::string script = prefix / "share/gpuprof/demo/show.py";
  if (access(script.c_str(), R_OK) != 0) throw Error(script + " is missing; install gpuprof again");

  const std::string beside = prefix / "bin/python3", command = prefix / "bin/gpuprof";
  const std::string python =
      arguments.python.value_or(access(beside.c_str(), X_OK) == 0 ? beside : "python3");
  const std::string folder = arguments.output.empty() ? "gprof-demo" : arguments.output;
  // With -I, no module in the user's folder takes the place of one of Python's.
  execlp(python.c_str(), python.c_str(), "-I", "-c", kStart, script.c_str(), command.c_str(),
         folder.c_str(), nullptr);
  throw Error(fmt::format("cannot run {}: {}; the demo needs Python, so name one with --python",
                          python, std::strerror(errno)));
}

}  // namespace gpuprof
