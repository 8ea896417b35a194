// Hooks on the calls that need a single-threaded process, and so would fail because of our threads.
// Our threads end before the call, and restart after it.
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "inject/lifecycle/lifecycle.h"
#include "inject/linking/hook.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

template <typename Call>
int WithoutOurThreads(Call call) {
  // With threads of its own, the program has the same trouble either way.
  Supervisor* supervisor = LiveThreadCount() <= 1 ? TheSupervisor() : nullptr;
  if (supervisor == nullptr) return call();
  {
    const ErrnoGuard errno_guard;
    supervisor->Suspend();
  }
  const int result = call();
  const ErrnoGuard errno_guard;
  supervisor->Resume();
  return result;
}

std::array<uint32_t, 6> CapabilitiesOf(pid_t tid) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, tid};
  std::array<uint32_t, 6> sets{};
  Syscall(SYS_capget, &header, sets.data());
  return sets;
}

// glibc repeats a change of user or group in every thread, and aborts if their results differ. They
// can differ when the program has changed its capabilities, which belong to one thread.
template <typename Call>
int ChangingIdentity(Call call) {
  const Supervisor* supervisor = TheSupervisor();
  const bool differs =
      supervisor != nullptr && (Syscall(SYS_prctl, PR_GET_SECUREBITS) > 0 ||
                                CapabilitiesOf(0) != CapabilitiesOf(supervisor->ThreadId()));
  // If the capabilities agree, the writer stays, since the new user may be unable to reopen the
  // trace.
  return differs ? WithoutOurThreads(call) : call();
}

}  // namespace
}  // namespace gpuprof

GPROF_INTERPOSES(unshare)
GPROF_EXPORT int unshare(int flags) noexcept {
  const auto call = [&] { return Next_unshare()(flags); };
  constexpr int kNeedsOneThread = CLONE_NEWUSER | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
  // Left behind with the old descriptors, a thread of ours would hold the program's pipes open.
  return (flags & (kNeedsOneThread | CLONE_FILES)) != 0 ? gpuprof::WithoutOurThreads(call) : call();
}

GPROF_INTERPOSES(setns)
GPROF_EXPORT int setns(int descriptor, int type) noexcept {
  return gpuprof::WithoutOurThreads([&] { return Next_setns()(descriptor, type); });
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration.
#define GPROF_IDENTITY_HOOK(name, parameters, ...)                                \
  GPROF_INTERPOSES(name)                                                          \
  GPROF_EXPORT int name parameters {                                              \
    return gpuprof::ChangingIdentity([&] { return Next_##name()(__VA_ARGS__); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

GPROF_IDENTITY_HOOK(setuid, (uid_t id) noexcept, id)
GPROF_IDENTITY_HOOK(setgid, (gid_t id) noexcept, id)
GPROF_IDENTITY_HOOK(seteuid, (uid_t id) noexcept, id)
GPROF_IDENTITY_HOOK(setegid, (gid_t id) noexcept, id)
GPROF_IDENTITY_HOOK(setreuid, (uid_t real, uid_t effective) noexcept, real, effective)
GPROF_IDENTITY_HOOK(setregid, (gid_t real, gid_t effective) noexcept, real, effective)
GPROF_IDENTITY_HOOK(setresuid, (uid_t real, uid_t effective, uid_t saved) noexcept, real, effective,
                    saved)
GPROF_IDENTITY_HOOK(setresgid, (gid_t real, gid_t effective, gid_t saved) noexcept, real, effective,
                    saved)
GPROF_IDENTITY_HOOK(setgroups, (size_t count, const gid_t* groups) noexcept, count, groups)
GPROF_IDENTITY_HOOK(initgroups, (const char* user, gid_t group), user, group)
