// `gpuprof start` and `gpuprof stop`.
#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "collector/format/capture_request.h"
#include "collector/format/file.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"
#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

using format::CaptureRequest;

int Request(const std::string& folder, bool start) {
  if (folder.empty()) throw UsageError("expected the job's output folder");
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const CaptureRequest request{start, static_cast<uint64_t>(now.count())};
  const std::string path = folder + "/" + CaptureRequest::kFileName;
  const std::string temporary = fmt::format("{}.{}", path, request.time);
  const format::File file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file || !format::WriteAt(file.Get(), request.Encode(), 0) || fsync(file.Get()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    if (file) unlink(temporary.c_str());
    throw Error(fmt::format(
        "cannot write to {}: {}; give the output folder of a job that runs with --capture manual",
        folder, cause));
  }
  // So that the ranks have seen it before a script goes on, or asks for the opposite.
  std::this_thread::sleep_for(std::chrono::nanoseconds(CaptureRequest::kPollInterval * 5 / 2));
  Say(fmt::format("asked the ranks that record to {} with --capture manual to {}",
                  ShellWord(folder), start ? "start" : "stop"));
  return 0;
}

}  // namespace

int RunStart(const Arguments& arguments) { return Request(arguments.output, true); }
int RunStop(const Arguments& arguments) { return Request(arguments.output, false); }

}  // namespace gpuprof
