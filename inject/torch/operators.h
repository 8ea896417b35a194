// Records PyTorch's operators and record_function ranges, on every thread.
#pragma once

#include <cstddef>

namespace gpuprof::torch {

// The shim's function; see shim/shapes.cc.
using ShapeWriter = size_t (*)(const void* record_function, char* text, size_t capacity);

// `library` is a handle of libtorch_cpu.so, and `shapes` may be null. Returns false, having changed
// nothing, if the library lacks what we need.
bool WatchOperators(void* library, ShapeWriter shapes);

// Watches only the ranges that gloo opens around its work, which costs operators nothing. They are
// recorded if `records`. `explain` is called at the first.
void WatchGlooRanges(void* library, bool records, void (*explain)());

}  // namespace gpuprof::torch
