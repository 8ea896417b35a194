// Works out from the environment what this process image is to record, and leaves there what its
// children need in order to agree with it. Runs once, at start-up.
#pragma once

#include "inject/session/plan.h"

namespace gpuprof {

// `library` is the absolute path of libgprof.so.
Plan MakePlan(const std::string& library);

}  // namespace gpuprof
