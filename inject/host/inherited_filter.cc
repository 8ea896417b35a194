#include "inject/host/inherited_filter.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <new>

#include "collector/base/small_file.h"
#include "collector/setting_values.h"

namespace gpuprof {
namespace {

// Shared with the child.
struct Trial {
  size_t current = 0;  // The call that the child is trying, or their number once it has tried all.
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

// Filters may go by the arguments, so a call gets the flags that we use. It does nothing, since -2
// is no descriptor or address.
long Try(long number) {
  constexpr long kBad = -2;
  constexpr rlimit kNothing{};
  switch (number) {
    case SYS_prctl:
      Syscall(number, PR_SET_DUMPABLE, 0);
      Syscall(number, PR_GET_NAME, kBad);
      return Syscall(number, PR_SET_NAME, kBad);
    case SYS_prlimit64:
      return Syscall(number, 0, RLIMIT_CORE, &kNothing, nullptr);
    case SYS_openat:
      Syscall(number, AT_FDCWD, kBad, O_WRONLY | O_APPEND | O_CLOEXEC);
      return Syscall(number, AT_FDCWD, kBad, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC);
    case SYS_fcntl:
      Syscall(number, kBad, F_SETSIG);
      return Syscall(number, kBad, F_SETOWN_EX);
    case SYS_madvise:
      Syscall(number, kBad, 0, MADV_NOHUGEPAGE);
      return Syscall(number, kBad, 0, MADV_DONTFORK);
    case SYS_ppoll:
      return Syscall(number, kBad, 0, kBad);
    case SYS_exit:  // These two cannot be tried without effect.
    case SYS_rt_sigreturn:
    case SYS_clone:  // The child and its memory show that these two work.
    case SYS_mmap:
      return 0;
    default:
      return Syscall(number, kBad);
  }
}

[[noreturn]] void TryCalls(Trial& trial) {
  const auto calls = OurSystemCalls();
  for (trial.current = 0; trial.current < calls.size(); ++trial.current) {
    if (trial.refusals.bits[trial.current]) continue;
    const long result = Try(calls[trial.current].number);
    if (result == -EPERM || result == -ENOSYS || result == -EACCES) {
      trial.refusals.Add(trial.current, Treatment::kAlwaysFails);
    }
  }
  for (;;) Syscall(SYS_exit_group, 0);
}

bool CanOpen(const char* path) {
  const long file = Syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  return file >= 0 && Syscall(SYS_close, file) == 0;
}

// Returns false if a child could not be made.
bool RunTrial(Trial& trial) {
  // After unshare, the first child would be the new namespace's init, and take it along.
  if (CanOpen("/proc/self/ns/cgroup") && !CanOpen("/proc/self/ns/pid_for_children")) return false;
  const SignalBlock block(kAllSignals);
  const size_t count = OurSystemCalls().size();
  std::vector<long> children;
  while (trial.current < count) {
    // With no exit signal, the program neither hears of the child nor can wait for it. The call
    // returns when the child has ended, since we do not know yet whether we may wait.
    const long child = Syscall(SYS_clone, CLONE_VFORK);
    if (child == 0) TryCalls(trial);
    if (child < 0) break;
    children.push_back(child);
    if (trial.current == count || trial.refusals.bits[trial.current]) break;
    trial.refusals.Add(trial.current, Treatment::kMayKill);
  }
  for (const long child : children) {
    siginfo_t ending;
    if (!trial.refusals.Has(SYS_wait4)) {
      Syscall(SYS_wait4, child, nullptr, __WALL, nullptr);
    } else if (!trial.refusals.Has(SYS_waitid)) {
      Syscall(SYS_waitid, P_PID, child, &ending, WEXITED | __WALL, nullptr);
    }
  }
  return trial.current == count;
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
