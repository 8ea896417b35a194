// The `cpu` source: samples the stack of every thread, in proportion to its CPU time.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kSamplerHooks;

}  // namespace gpuprof
