// Finds the loaded file that holds an address of code, without the loader's lock.
#pragma once

#include <cstdint>
#include <optional>

#include "inject/unwind/memory_probe.h"

namespace gpuprof {

struct CodeModule {
  uint64_t bias;                      // Address in the process minus address in the file.
  uint64_t code_start, code_end;      // These span its executable segments.
  uint64_t eh_frame_header;           // 0 when it has none.
  uint64_t tables_start, tables_end;  // The readable segment that holds that header.
  uint64_t reference;                 // In the process's table of modules, or 0 if that is full.
  bool code_is_readable;              // All of that span is, so it is one segment.
};

// Call once before FindModule. `use_find_object` false forces the search for glibc before 2.35.
void StartModules(bool use_find_object = true);

// Async-signal-safe.
std::optional<CodeModule> FindModule(uint64_t address, uint32_t epoch, MemoryProbe& probe);

}  // namespace gpuprof
