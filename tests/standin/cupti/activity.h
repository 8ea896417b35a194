// The state behind CUPTI's activity functions.
#pragma once

#include <cupti.h>

#include "tests/standin/cupti/rules.h"

namespace gpuprof::standin::cupti {

bool IsEnabled(CUpti_ActivityKind kind);

// Ends all tracing, for cuptiFinalize and after a fatal error.
void Shutdown(Standing standing);

}  // namespace gpuprof::standin::cupti
