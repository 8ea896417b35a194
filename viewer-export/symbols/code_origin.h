// Tells the user's code from that of CUDA, the system and installed packages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

// Whether the frame can only be on a stack because a CUDA call is in progress.
bool IsInsideCuda(const Module& module, const SourceFrame& frame);

// Whether nvcc generated the function to launch a kernel.
bool IsLaunchStub(std::string_view function);

// With `user_paths`, the user's code is exactly that whose source or binary lies under one.
bool IsUserCode(const Module& module, const SourceFrame& frame,
                const std::vector<std::string>& user_paths);

// The same for a Python file: all but the standard library and installed packages.
bool IsUserScript(std::string_view file, const std::vector<std::string>& user_paths);

// Whether a native frame is CPython's own.
bool IsInterpreter(const Module& module, const SourceFrame& frame);

}  // namespace gpuprof
