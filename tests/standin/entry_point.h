// What the generated entry points of the driver and the runtime have in common.
#pragma once

#include <type_traits>

#include "tests/standin/bridge.h"

namespace gpuprof::standin {

// Thrown by a call's body, and returned by its entry point. The driver and the runtime give the
// same numbers to the errors that they share.
struct Failure {
  int code;
};

inline void Require(bool condition, int code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{code};
}

// A body returns its result, or nothing when it can only succeed or throw.
template <typename Body>
int ResultOf(const Body& body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return 0;
    } else {
      return body();
    }
  } catch (const Failure& failure) {
    return failure.code;
  }
}

}  // namespace gpuprof::standin
