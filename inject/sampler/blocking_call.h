// The system call that one of our process's threads is blocked in, as /proc shows it.
#pragma once

#include <sys/types.h>

#include <optional>

#include "collector/arch/arch.h"
#include "collector/format/schema.h"

namespace gpuprof {

struct BlockingCall {
  static constexpr uint64_t kPageFault = UINT64_MAX;  // In place of a number.

  uint64_t number, first_argument;
  arch::FrameRegisters registers;

  // Empty if the thread is running or could be. It opens a file, and allocates.
  static std::optional<BlockingCall> Of(pid_t tid);

  format::State State() const;
  // Utilities sleep, and wait for their input, as a matter of course.
  bool MayHang() const;
};

}  // namespace gpuprof
