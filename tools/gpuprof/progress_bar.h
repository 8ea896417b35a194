#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <thread>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// While it lives, shows on a terminal how far one pass over some traces has come. Short work and
// other kinds of stderr get nothing.
class ProgressBar {
 public:
  ProgressBar(std::string_view doing, uint64_t bytes);
  ProgressBar(std::string_view doing, Traces traces);

 private:
  std::jthread painter_;
};

}  // namespace gpuprof
