// The part of libiberty's interface that gpuprof uses.
#pragma once

#include <cstddef>

inline constexpr int DMGL_PARAMS = 1 << 0;
inline constexpr int DMGL_NO_RECURSE_LIMIT = 1 << 18;

extern "C" int cplus_demangle_v3_callback(const char* symbol, int options,
                                          void (*append)(const char*, size_t, void*), void* output);
