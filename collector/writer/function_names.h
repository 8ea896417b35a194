// Names the functions in a trace's stacks as it is written, so that it keeps them when the program
// is rebuilt. Lines and inlined calls take debug information, and are left to gpuprof. Nothing else
// of a binary is copied. For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <map>
#include <span>

#include "collector/files/symbol_table.h"
#include "collector/format/spool_layout.h"
#include "collector/writer/jit_names.h"

namespace gpuprof {

class FunctionNames {
 public:
  FunctionNames(uint64_t max_trace_size, uint64_t started_at);

  // Names the functions of these frames that have no name yet. Returns them as fields of a Frame
  // message, valid until the next call.
  std::string_view Add(std::span<const format::StackFrame> frames);

  // All that Add has returned.
  std::string_view All() const { return fields_; }

 private:
  SymbolTable* TableOf(uint32_t module);

  const size_t most_bytes_;
  size_t table_bytes_ = 0;
  std::map<uint32_t, std::optional<SymbolTable>> tables_;  // By the module's reference.
  JitNames jit_names_;
  std::string fields_;
};

}  // namespace gpuprof
