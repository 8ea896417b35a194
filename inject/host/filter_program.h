// Works out what a seccomp filter would do to our system calls, before the program installs it.
#pragma once

#include <linux/filter.h>

#include <span>

#include "inject/host/system_calls.h"

namespace gpuprof {

// The call's arguments are unknown, so every branch on them is taken both ways, and the call may
// kill if any way does. Takes 32 KiB of stack. Async-signal-safe.
Treatment TreatmentBy(std::span<const sock_filter> filter, long call);

}  // namespace gpuprof
