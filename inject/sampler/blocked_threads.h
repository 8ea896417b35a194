// Part of the `cpu` source: a stack for each thread that stays blocked, which sampling never sees.
// The writer takes it from outside, so the thread gets no signal.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kBlockedThreadHooks;

}  // namespace gpuprof
