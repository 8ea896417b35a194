// Counter, register and system call access. Each architecture has one file with the same names.
#pragma once

#if defined(__x86_64__)
#include "collector/arch/x86_64.h"  // IWYU pragma: export
#else
#error "libgprof.so supports x86-64 only"
#endif
