// The function symbols of a binary that this process has loaded, read from its file. The file may
// be anything by now, so nothing in it is trusted, and it is read rather than mapped. It keeps no
// descriptor. For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <elf.h>
#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "collector/format/file.h"

namespace gpuprof {

class SymbolTable {
 public:
  // As in the Module message of trace.proto.
  struct Build {
    std::string path, id;
    uint64_t file_size = 0, modified_at = 0;
  };
  struct Function {
    uint64_t start, size;
    std::string name;
  };

  // Empty unless that build's file is found, and has a table of at most `most_bytes`.
  static std::optional<SymbolTable> Load(const Build& build, size_t most_bytes);

  size_t Bytes() const { return bytes_; }  // Of the table in the file.

  // The function that holds `address`, the first time that it is asked for.
  std::optional<Function> TakeFunctionAt(uint64_t address);

 private:
  struct Symbol {
    uint64_t start;
    uint32_t size;  // 0 once it is taken.
    uint32_t name;
  };

  bool Read(const std::string& path, const Build& build, size_t most_bytes);
  format::File Reopen() const;

  std::string path_;
  struct stat identity_{};
  Elf64_Shdr names_{};
  size_t bytes_ = 0;
  std::vector<Symbol> symbols_;  // By address.
};

}  // namespace gpuprof
