// Keeps secrets in a command line out of the trace, which is sent around.
#pragma once

#include <string>
#include <vector>

namespace gpuprof {

// Any word may be a password, so all are replaced by "***" but for these: the program, the names of
// options and assignments, short numbers, Python's module, and the names of scripts and input
// files. Even those go where an option's name suggests a secret.
std::vector<std::string> RedactCommand(const std::vector<std::string>& command);

}  // namespace gpuprof
