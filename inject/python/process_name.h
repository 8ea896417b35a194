// Names the workers of Python's multiprocessing and joblib, which their command lines do not tell
// apart.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kProcessNameHooks;

}  // namespace gpuprof
