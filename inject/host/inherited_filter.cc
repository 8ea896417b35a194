#include "inject/host/inherited_filter.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <new>

#include "collector/base/small_file.h"
#include "collector/setting_values.h"

namespace gpuprof {
namespace {

// Shared with the child.
struct Trial {
  size_t next = 0;
  Refusals refusals;
};

std::string_view FieldOf(std::string_view status, std::string_view name) {
  const size_t start = status.find(name);
  if (start == std::string_view::npos) return {};
  status.remove_prefix(start + name.size());
  return Trim(status.substr(0, status.find('\n')));
}

// A variable can travel to another host, and to another release with other calls.
std::string Scope() {
  return std::string(Trim(ReadSmallFile("/proc/sys/kernel/hostname"))) + "/" GPUPROF_VERSION;
}

// Each call gets -2, which is no descriptor, address or set of flags, so it does nothing.
[[noreturn]] void TryCalls(Trial& trial) {
  Syscall(SYS_prctl, PR_SET_DUMPABLE, 0);
  for (const auto calls = OurSystemCalls(); trial.next < calls.size(); ++trial.next) {
    const long number = calls[trial.next].number;
    // These cannot be tried so. The child and its memory show that the last two work.
    if (number == SYS_exit || number == SYS_rt_sigreturn || number == SYS_clone ||
        number == SYS_mmap) {
      continue;
    }
    const long timeout = number == SYS_ppoll ? -2 : 0;
    const long result = Syscall(number, -2, 0, timeout);
    if (result == -EPERM || result == -ENOSYS || result == -EACCES) {
      trial.refusals.Add(trial.next, Treatment::kAlwaysFails);
    }
  }
  for (;;) Syscall(SYS_exit_group, 0);
}

bool CanOpen(const char* path) {
  const long file = Syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  return file >= 0 && Syscall(SYS_close, file) == 0;
}

// Returns false if a child could not be made, or did not die of a filter.
bool RunTrial(Trial& trial) {
  // After unshare, the first child would be the new namespace's init, and take it along.
  if (CanOpen("/proc/self/ns/cgroup") && !CanOpen("/proc/self/ns/pid_for_children")) return false;
  const SignalBlock block(kAllSignals);
  while (trial.next < OurSystemCalls().size()) {
    // With no exit signal, the program neither hears of the child nor can wait for it.
    const long child = Syscall(SYS_clone, 0);
    if (child == 0) TryCalls(trial);
    int status = 0;
    if (child < 0 || Syscall(SYS_wait4, child, &status, __WALL, nullptr) != child) return false;
    if (trial.next == OurSystemCalls().size()) break;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGSYS) return false;
    trial.refusals.Add(trial.next++, Treatment::kMayKill);
  }
  return true;
}

Refusals Probe() {
  const long memory = Syscall(SYS_mmap, nullptr, sizeof(Trial), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Trial unshared;
  Trial& trial = memory < 0 ? unshared : *new (reinterpret_cast<void*>(memory)) Trial;
  if (memory < 0 || !RunTrial(trial)) {
    // Of the calls that were not tried, this is the one that filters commonly kill for.
    const auto calls = OurSystemCalls();
    const auto perf = std::ranges::find(calls, SYS_perf_event_open, &SystemCall::number);
    trial.refusals.Add(perf - calls.begin(), Treatment::kMayKill);
  }
  const Refusals found = trial.refusals;
  if (memory >= 0 && found.Fatal() == nullptr) Syscall(SYS_munmap, memory, sizeof(Trial));
  return found;
}

// The variable reads "scope,number of filters,index of a refused call,...".
std::string Describe(const Refusals& refusals, std::string_view filters) {
  std::string text = Scope() + "," + std::string(filters);
  for (size_t i = 0; i < refusals.bits.size(); ++i) {
    if (refusals.bits[i]) text += "," + std::to_string(i);
  }
  return text;
}

}  // namespace

InheritedFilter StudyInheritedFilter(std::string_view from_parent) {
  // The loader has just made the same calls as this does, so they are safe.
  const std::string status = ReadSmallFile("/proc/self/status", 4 << 10);
  const std::string_view mode = FieldOf(status, "\nSeccomp:");
  const bool has_filter = mode.empty() ? Syscall(SYS_prctl, PR_GET_SECCOMP) > 0 : mode == "2";
  if (!has_filter) return {};

  // A filter is never removed, so what an ancestor found still holds, though there may be more.
  InheritedFilter filter;
  const std::string_view filters = FieldOf(status, "\nSeccomp_filters:");  // From Linux 5.9.
  const std::vector<std::string_view> words = Split(from_parent, ',');
  const bool applies = words.size() >= 2 && words[0] == Scope();
  for (size_t i = 2; applies && i < words.size(); ++i) {
    const uint64_t index = ParseUnsigned(words[i]).value_or(UINT64_MAX);
    if (index < OurSystemCalls().size()) filter.refusals.Add(index, Treatment::kMayKill);
  }
  const bool is_complete = applies && !filters.empty() && words[1] == filters;
  filter.is_news = !is_complete && filter.refusals.Fatal() == nullptr;
  if (filter.is_news) filter.refusals.bits |= Probe().bits;
  filter.for_children = Describe(filter.refusals, filters);
  return filter;
}

std::string DescribeForChildren(const Refusals& refusals) { return Describe(refusals, "?"); }

}  // namespace gpuprof
