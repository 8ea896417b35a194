// The `cpu` source: samples the stack of every thread, in proportion to its CPU time.
//
// A thread starts with a CPU timer and a channel in memory, which are cheap to make. Once it has
// been sampled in a process that has a trace, the writer *upgrades* it to a perf event and a
// channel in the spool. The perf event samples user code, and the timer stays to sample the kernel.
// CPU time that neither places is recorded as unsampled, so that a thread's total is exact.
//
// At the automatic rate (accounting/pace.h), the writer replaces the perf event whenever its thread
// wants another period. An interrupt costs more than its sample, so to skip signals would not do.
// A thread that blocks very often goes back to its timer alone, which costs nothing at a switch.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kSamplerHooks;

// For the observer, which has read its `cpu` clock. A thread that shares its core may never be
// running at a tick, and then has no first sample in which to ask for its upgrade.
void UpgradeIfUnsampled(const ThreadSlot& thread, uint64_t cpu);

}  // namespace gpuprof
