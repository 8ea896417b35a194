#include "inject/lifecycle/request_watcher.h"

#include <fcntl.h>

#include "collector/files/trace_output.h"
#include "collector/writer/process_info.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

using format::CaptureRequest;

std::optional<CaptureRequest> ReadRequest(const std::string& path) {
  // Opening the folder makes NFS check what it has cached of it, such as that the file is missing.
  const format::File folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return std::nullopt;
  const format::File file(
      openat(folder.Get(), CaptureRequest::kFileName, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  char text[64];
  const long size = Syscall(SYS_read, file.Get(), text, sizeof text);
  return size > 0 ? CaptureRequest::Parse({text, static_cast<size_t>(size)}) : std::nullopt;
}

bool PredatesRank(const CaptureRequest& request) {
  const uint64_t age_of_rank = SteadyNs() - ThePlan().window.origin;
  return request.time < KernelClockNs(CLOCK_REALTIME) - age_of_rank;
}

// The folder is gone if the command has stopped waiting.
void Answer(const CaptureRequest& request, bool has_acted) try {
  std::string path = ThePlan().output.folder + "/" + request.AnswerFolder() + "/";
  path.append(has_acted ? CaptureRequest::kActed : "").append(ToHex(RandomToken()));
  const format::File answer(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
} catch (const std::bad_alloc&) {
  LogDebug({"out of memory for answering a request"});
}

}  // namespace

void RequestWatcher::Start() {
  // A thread that missed Stop's deadline is still there, and carries on.
  const bool is_needed = thread_.Join(SteadyNs());
  stopping_ = false;
  if (!is_needed) return;
  const int error = thread_.Start(
      "gprof-watch", [](void* self) { static_cast<RequestWatcher*>(self)->Run(); }, this);
  if (error != 0) {
    StoreNotice(
        {"`gpuprof start` and `stop` are not seen: cannot start a thread: ", ErrorText(error)});
    return;
  }
  wakeup_.WaitFor(CaptureRequest::kPollInterval, [&] { return has_checked_.load(); });
}

void RequestWatcher::Stop(uint64_t deadline) {
  stopping_ = true;
  wakeup_.Notify();
  thread_.Join(deadline);
}

void RequestWatcher::Run() {
  if (UsePrivateDescriptors()) RelayMessagesOfThisThread();
  try {
    // With the folder there, `gpuprof start` can tell a job that has no trace yet from a
    // misspelling.
    MakeFolders(ThePlan().output.folder);
  } catch (const std::bad_alloc&) {
    LogDebug({"out of memory for creating the output folder"});
  }
  while (OpenOrBetweenCaptures()) {
    CheckForRequest();
    if (!has_checked_.exchange(true)) wakeup_.Notify();
    const uint64_t next = std::min(SteadyNs() + CaptureRequest::kPollInterval, close_at_);
    if (wakeup_.WaitUntil(next, [&] { return stopping_.load(); })) return;
    if (SteadyNs() >= close_at_) Want(false);
  }
}

void RequestWatcher::CheckForRequest() {
  const std::optional<CaptureRequest> request = ReadRequest(ThePlan().output.folder);
  if (!request || request == std::exchange(latest_, request)) return;
  // Only a request that the first check finds is judged by its time, which another host's clock
  // gave.
  if (has_checked_) return Obey(*request, 0);
  const uint64_t now = KernelClockNs(CLOCK_REALTIME);
  if (!PredatesRank(*request)) return Obey(*request, now - std::min(now, request->time));
  if (request->start) {
    StoreRemark({"a `gpuprof start` from before this rank began was ignored"});
  }
}

void RequestWatcher::Obey(const CaptureRequest& request, uint64_t age) {
  const bool was_wanted = is_wanted_;
  const bool is_timed = request.length != 0;
  Want(request.start && (!is_timed || age < request.length));
  if (is_wanted_ && is_timed) close_at_ = SteadyNs() + (request.length - age);
  Answer(request, is_wanted_ != was_wanted);
}

void RequestWatcher::Want(bool wanted) {
  is_wanted_ = wanted;
  close_at_ = kNever;
  WantCapture(wanted);
}

}  // namespace gpuprof
