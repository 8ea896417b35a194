#pragma once

#include <stdexcept>

namespace gpuprof {

// Input that cannot be used, or output that cannot be written. The message is one line for the
// user, with the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace gpuprof
