// Runs the recorded program so that, seen from outside, gpuprof behaves as the program itself.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gpuprof {

struct ChildResult {
  int start_error = 0;  // The errno that kept it from running.
  int status = 0;       // As from waitpid.
  pid_t pid = 0;
};

// Runs a command to its end, passing signals on. It inherits the environment, descriptors, signal
// mask and dispositions. Call this before any thread is started.
ChildResult RunChild(const std::vector<std::string>& command);

// Returns the child's exit status, or dies by the signal that ended it.
int EndLike(int status);

}  // namespace gpuprof
