// Counter, register and system call access. Each architecture has one file with the same names.
#pragma once

#if defined(__x86_64__)
#include "collector/arch/x86_64.h"  // IWYU pragma: export
#elif defined(__aarch64__)
#include "collector/arch/aarch64.h"  // IWYU pragma: export
#else
#error "libgprof.so supports x86-64 and aarch64 only"
#endif
