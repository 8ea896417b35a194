// Part of the `cpu` source: stacks of threads that are blocked, which CPU samples never see. The
// observer takes them from outside, so the thread gets no signal.
//
// A hook records its own call once that returns, so a thread in one is looked at only when it has
// been there for long, in case it never does. Other threads are looked at whenever their clocks
// show time that is neither on the CPU nor in a hook. Each stack is then a sample of such time.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kBlockedThreadHooks;

}  // namespace gpuprof
