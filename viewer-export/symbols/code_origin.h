// Tells the user's code from that of CUDA, the system, installed packages and code generators.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// Whether the frame can only be on a stack because a CUDA call is in progress.
bool IsInsideCuda(const Module& module, const SourceFrame& frame);

// Whether nvcc generated the function to launch a kernel.
bool IsLaunchStub(std::string_view function);

// With `user_paths`, the user's code is exactly that whose source or binary lies under one.
bool IsUserCode(const Module& module, const SourceFrame& frame,
                const std::vector<std::string>& user_paths);

// The same for a Python file: all but the standard library, installed packages and generated code.
bool IsUserScript(std::string_view file, const std::vector<std::string>& user_paths);

// Python calls both a program given with -c and all that exec() makes "<string>". This tells them
// apart by their names and callers, and clears `is_user_code` in the latter.
void DisownGeneratedStrings(Stack& stack);

// Whether a native frame is CPython's own.
bool IsInterpreter(const Module& module, const SourceFrame& frame);

}  // namespace gpuprof
