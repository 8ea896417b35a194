#include "collector/base/own_thread.h"

#include <dirent.h>
#include <link.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>

#include "collector/setting_values.h"

namespace gpuprof {
namespace {

constexpr size_t kStackBytes = 1 << 20;

GPROF_THREAD_LOCAL bool starting = false;
GPROF_THREAD_LOCAL bool is_own = false;
std::atomic<int> count;
std::atomic<pid_t> running[16];
std::atomic<uint64_t> cpu_of_ended;

}  // namespace

// The size is measured once, before any fork could leave the loader's lock held.
size_t StaticTlsBytes() {
  static const size_t measured = [] {
    size_t total = 0;
    dl_iterate_phdr(
        [](dl_phdr_info* module, size_t, void* sum) {
          for (int i = 0; i < module->dlpi_phnum; ++i) {
            const auto& segment = module->dlpi_phdr[i];
            if (segment.p_type == PT_TLS) *static_cast<size_t*>(sum) += segment.p_memsz;
          }
          return 0;
        },
        &total);
    return total;
  }();
  return measured;
}

int OwnThread::Start(const char* name, void (*body)(void*), void* argument) {
  name_ = name;
  body_ = body;
  argument_ = argument;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes + StaticTlsBytes());
  const SignalBlock inherited_mask(kAllSignals);
  starting = true;
  const int error = pthread_create(&handle_, &attributes, Run, this);
  starting = false;
  pthread_attr_destroy(&attributes);
  joinable_ = error == 0;
  if (joinable_) ++count;
  return error;
}

void* OwnThread::Run(void* self) {
  auto& thread = *static_cast<OwnThread*>(self);
  is_own = true;
  thread.tid_ = ThreadId();
  Syscall(SYS_prctl, PR_SET_NAME, thread.name_);
  const auto place = std::ranges::find_if(running, [&](std::atomic<pid_t>& entry) {
    pid_t none = 0;
    return entry.compare_exchange_strong(none, thread.tid_);
  });
  thread.body_(thread.argument_);
  cpu_of_ended += ThreadCpuNs(ThreadId());
  if (place != std::end(running)) *place = 0;
  --count;
  return nullptr;
}

bool OwnThread::Join(uint64_t deadline) {
  constexpr uint64_t kPoll = 50'000;
  if (!joinable_) return true;
  // pthread_join returns a little too early for unshare.
  while (tid_ == 0 || Syscall(SYS_tgkill, ProcessId(), tid_.load(), 0) == 0) {
    if (SteadyNs() >= deadline) return false;
    Pause(kPoll);
  }
  pthread_join(handle_, nullptr);
  joinable_ = false;
  tid_ = 0;
  return true;
}

bool OwnThread::IsBeingStarted() { return starting; }
bool OwnThread::IsCurrent() { return is_own; }
int OwnThread::Count() { return count; }

uint64_t OwnThread::CpuNs() {
  uint64_t total = 0;
  for (const pid_t tid : running) total += tid != 0 ? ThreadCpuNs(tid) : 0;
  return total + cpu_of_ended;
}

void OwnThread::ForgetAll() {
  for (std::atomic<pid_t>& entry : running) entry = 0;
  cpu_of_ended = 0;
  count = 0;
  is_own = false;
}

bool UsePrivateDescriptors() {
  constexpr long kCloseRangeUnshare = 2;
  if (Syscall(SYS_close_range, 0, ~0U, kCloseRangeUnshare) == 0) return true;

  // Before Linux 5.9 the table can only be copied, and the copies would hold the program's pipes
  // open. Closing them does not release its record locks, which belong to its own table.
  constexpr const char* kDescriptors = "/proc/thread-self/fd";
  if (access(kDescriptors, R_OK) != 0 || Syscall(SYS_unshare, CLONE_FILES) != 0) return false;
  close(STDIN_FILENO);  // In case the table is full.
  DIR* listing = opendir(kDescriptors);
  if (listing == nullptr) return true;
  while (const dirent* entry = readdir(listing)) {
    const auto descriptor = ParseUnsigned(entry->d_name);
    if (descriptor && static_cast<int>(*descriptor) != dirfd(listing)) close(*descriptor);
  }
  closedir(listing);
  return true;
}

}  // namespace gpuprof
