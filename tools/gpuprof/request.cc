// `gpuprof start` and `gpuprof stop`.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <thread>
#include <tuple>
#include <utility>

#include "collector/format/capture_request.h"
#include "collector/format/file.h"
#include "collector/setting_values.h"
#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"
#include "viewer-export/base/error.h"
#include "viewer-export/base/quantities.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using format::CaptureRequest;

constexpr std::chrono::nanoseconds kRound(CaptureRequest::kPollInterval * 5 / 2);
constexpr int kRoundsForFirstAnswer = 8, kMostRounds = 40;

struct Answers {
  size_t all = 0, acted = 0;
};

Answers CountAnswers(const fs::path& folder) {
  Answers answers;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    ++answers.all;
    if (entry->path().filename().native().starts_with(CaptureRequest::kActed)) ++answers.acted;
  }
  return answers;
}

// Nothing says how many processes the job has, so this waits until no more answer.
Answers AwaitAnswers(const fs::path& folder) {
  Answers answers;
  for (int round = 1; round <= kMostRounds; ++round) {
    std::this_thread::sleep_for(kRound);
    const size_t before = std::exchange(answers, CountAnswers(folder)).all;
    if (answers.all == 0 ? round == kRoundsForFirstAnswer : answers.all == before) break;
  }
  return answers;
}

Answers Send(const std::string& folder, bool start, uint64_t length) {
  if (folder.empty()) throw UsageError("expected the job's output folder");
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const CaptureRequest request{start, static_cast<uint64_t>(now.count()), length};
  const fs::path answer_folder = fs::path(folder) / request.AnswerFolder();
  std::error_code error;
  // The job may run as another user.
  if (struct stat status{};
      stat(folder.c_str(), &status) == 0 && fs::create_directory(answer_folder, error)) {
    std::ignore = lchown(answer_folder.c_str(), status.st_uid, status.st_gid);
    fs::permissions(answer_folder, static_cast<fs::perms>(status.st_mode) & fs::perms::mask,
                    fs::perm_options::replace | fs::perm_options::nofollow, error);
  }

  const std::string path = folder + "/" + CaptureRequest::kFileName;
  const std::string temporary = fmt::format("{}.{}", path, request.time);
  const format::File file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file || !format::WriteAt(file.Get(), request.Encode(), 0) || fsync(file.Get()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    if (file) unlink(temporary.c_str());
    fs::remove(answer_folder, error);
    throw Error(fmt::format(
        "cannot write to {}: {}; give the output folder of a job that runs with --capture manual",
        folder, cause));
  }
  const Answers answers = AwaitAnswers(answer_folder);
  fs::remove_all(answer_folder, error);
  if (answers.all == 0) {
    Warn(fmt::format(
        "0 processes acted: none that records to {} with --capture manual answered. A job that "
        "begins later ignores this request",
        ShellWord(folder)));
  }
  return answers;
}

std::string Processes(size_t count) {
  return fmt::format("{} {}", count, count == 1 ? "process" : "processes");
}

// "; 2 processes had none open"
std::string Others(Answers answers, std::string_view state) {
  const size_t count = answers.all - answers.acted;
  return count == 0 ? "" : fmt::format("; {} had {}", Processes(count), state);
}

}  // namespace

int RunStart(const Arguments& arguments) {
  uint64_t length = 0;
  if (const auto& typed = arguments.capture_length) {
    length = ParseDuration(*typed).value_or(0);
    if (length == 0) RejectValue("--for", *typed, "a time above zero, such as 500ms, 10s or 2m");
  }
  const Answers answers = Send(arguments.output, true, length);
  if (answers.all == 0) return 0;
  Say(fmt::format("{} started a capture{}{}", Processes(answers.acted),
                  length != 0 ? " of " + ReadableTime(length) : "",
                  Others(answers, "one open already")));
  // The processes close it themselves, so it ends on time even if this command is interrupted.
  std::this_thread::sleep_for(std::chrono::nanoseconds(length));
  return 0;
}

int RunStop(const Arguments& arguments) {
  const Answers answers = Send(arguments.output, false, 0);
  if (answers.all == 0) return 0;
  Say(fmt::format("{} stopped a capture{}", Processes(answers.acted),
                  Others(answers, "none open")));
  return 0;
}

}  // namespace gpuprof
