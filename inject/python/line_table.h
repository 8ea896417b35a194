// The three ways in which CPython has mapped instructions to lines.
#pragma once

#include <cstdint>
#include <span>

namespace gpuprof::python {

// The line of the instruction at byte `offset`. An instruction without a line gets that of the code
// before it. Async-signal-safe, for any `table`.
int64_t LineAt(int minor_version, std::span<const uint8_t> table, int64_t first_line,
               int64_t offset);

}  // namespace gpuprof::python
