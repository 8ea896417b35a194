// Finds the file that a module was loaded from, and its debug information, on local disks only.
#pragma once

#include <memory>

#include "viewer-export/model/stack_table.h"
#include "viewer-export/symbols/elf_file.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

// Only files proven to be of the build that ran. Either may be null.
struct FoundBinary {
  std::unique_ptr<ElfFile> binary;
  std::unique_ptr<ElfFile> debug_file;
  bool saw_other_build = false;
};

FoundBinary FindBinary(const Module& module, const SymbolPaths& paths);

}  // namespace gpuprof
