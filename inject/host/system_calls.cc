#include "inject/host/system_calls.h"

#include "collector/base/system.h"

namespace gpuprof {
namespace {

#define WORKS(name) {#name, SYS_##name, SystemCall::kMustWork}
#define RETURNS(name) {#name, SYS_##name, SystemCall::kMustReturn}
#define MAYBE(name) {#name, SYS_##name, SystemCall::kDispensable}
// clang-format off
constexpr SystemCall kCalls[] = {
    // These come first, since the child that tries the calls uses them to rule out a core dump.
    MAYBE(prctl), RETURNS(prlimit64),

    WORKS(getpid), WORKS(gettid), WORKS(clock_gettime), WORKS(futex), WORKS(mmap),
    WORKS(rt_sigprocmask), WORKS(rt_sigaction), WORKS(rt_sigreturn),

    RETURNS(brk), RETURNS(munmap), RETURNS(mprotect), RETURNS(mremap), RETURNS(madvise),
    RETURNS(clone), RETURNS(clone3), RETURNS(exit), RETURNS(set_robust_list),
    {"rseq", __NR_rseq, SystemCall::kMustReturn},
    RETURNS(getrandom), RETURNS(sched_getaffinity), RETURNS(uname),
    RETURNS(getcwd), RETURNS(getppid), RETURNS(geteuid), RETURNS(getpgid), RETURNS(openat),
    RETURNS(close), RETURNS(read), RETURNS(pread64), RETURNS(write), RETURNS(pwrite64),
    RETURNS(lseek), RETURNS(fcntl), RETURNS(flock), RETURNS(fstat), RETURNS(newfstatat),
    RETURNS(fstatfs), RETURNS(statfs), RETURNS(getdents64), RETURNS(faccessat),
    RETURNS(readlinkat), RETURNS(mkdirat), RETURNS(unlinkat), RETURNS(renameat),
    RETURNS(fchmod), RETURNS(ftruncate), RETURNS(fallocate), RETURNS(fdatasync),
#ifdef __x86_64__
    RETURNS(access), RETURNS(getpgrp), RETURNS(lstat), RETURNS(mkdir), RETURNS(readlink),
    RETURNS(rename), RETURNS(stat), RETURNS(unlink),
#endif

    MAYBE(capget), MAYBE(close_range), MAYBE(getpeername), MAYBE(getrusage), MAYBE(getsockname),
    MAYBE(getsockopt), MAYBE(kill), MAYBE(nanosleep),
    MAYBE(perf_event_open), MAYBE(ppoll), MAYBE(process_vm_readv), MAYBE(rt_sigpending),
    MAYBE(rt_sigqueueinfo),
    MAYBE(rt_sigtimedwait), MAYBE(rt_tgsigqueueinfo), MAYBE(sched_yield), MAYBE(shmat),
    MAYBE(shmctl), MAYBE(shmdt), MAYBE(shmget), MAYBE(sigaltstack), MAYBE(tgkill),
    MAYBE(timer_create), MAYBE(timer_delete), MAYBE(timer_settime), MAYBE(unshare),
    MAYBE(wait4), MAYBE(waitid),
};
// clang-format on

}  // namespace

std::span<const SystemCall> OurSystemCalls() { return kCalls; }

void Refusals::Add(size_t index, Treatment treatment) {
  static_assert(std::size(kCalls) <= decltype(bits)().size());
  if (treatment == Treatment::kMayKill ||
      (treatment == Treatment::kAlwaysFails && kCalls[index].need == SystemCall::kMustWork)) {
    bits[index] = true;
  }
}

bool Refusals::Has(long number) const {
  for (size_t i = 0; i < std::size(kCalls); ++i) {
    if (kCalls[i].number == number) return bits[i];
  }
  return false;
}

const SystemCall* Refusals::Fatal() const {
  for (size_t i = 0; i < std::size(kCalls); ++i) {
    if (bits[i] && kCalls[i].need != SystemCall::kDispensable) return &kCalls[i];
  }
  return nullptr;
}

void Refusals::Enforce() const {
  for (size_t i = 0; i < std::size(kCalls); ++i) {
    if (bits[i]) forbidden_calls[kCalls[i].number] = true;
  }
}

Refusals Refusals::Enforced() {
  Refusals all;
  for (size_t i = 0; i < std::size(kCalls); ++i) all.bits[i] = forbidden_calls[kCalls[i].number];
  return all;
}

}  // namespace gpuprof
