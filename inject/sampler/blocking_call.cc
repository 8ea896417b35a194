#include "inject/sampler/blocking_call.h"

#include <charconv>

#include "collector/base/small_file.h"
#include "collector/base/system.h"
#include "collector/setting_values.h"

namespace gpuprof {

// The line has the call's number and arguments, the stack pointer and the program counter, unless
// it says "running".
std::optional<BlockingCall> BlockingCall::Of(pid_t tid) {
  const std::string line =
      ReadSmallFile(("/proc/self/task/" + std::to_string(tid) + "/syscall").c_str());
  const std::vector<std::string_view> words = Split(Trim(line), ' ');
  if (words.size() < 3) return std::nullopt;
  const auto hex = [](std::string_view word) {
    uint64_t value = 0;
    if (word.starts_with("0x"))
      std::from_chars(word.data() + 2, word.data() + word.size(), value, 16);
    return value;
  };
  return BlockingCall{.number = ParseUnsigned(words[0]).value_or(kPageFault),
                      .first_argument = hex(words[1]),
                      .registers = {.pc = hex(words.back()), .sp = hex(words[words.size() - 2])}};
}

format::State BlockingCall::State() const {
  using enum format::State;
  switch (number) {
    case SYS_futex:
    case SYS_flock:
    case SYS_fcntl:
    case SYS_semop:
    case SYS_semtimedop:
      return kLock;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait:
#ifdef SYS_pause
    case SYS_pause:
#endif
      return kSleep;
    case SYS_wait4:
    case SYS_waitid:
    case SYS_clone:
    case SYS_clone3:
#ifdef SYS_vfork
    case SYS_vfork:
#endif
      return kChild;
    // These wait for the kernel's lock on the address space.
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mprotect:
    case SYS_mremap:
    case SYS_madvise:
    case SYS_brk:
      return kKernel;
    default:
      return kIo;
  }
}

bool BlockingCall::MayHang() const {
  return number != SYS_nanosleep && number != SYS_clock_nanosleep &&
         (number != SYS_read || first_argument != STDIN_FILENO);
}

}  // namespace gpuprof
