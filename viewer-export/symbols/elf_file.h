#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct Dwarf;
struct Elf;

namespace gpuprof {

// A mapped executable, library or separate debug file. Holds no descriptor. One thread at a time.
class ElfFile {
 public:
  // Null unless `path` is a regular ELF file.
  static std::unique_ptr<ElfFile> Open(const std::string& path);
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile();

  const std::string& Path() const { return path_; }
  uint64_t Size() const { return size_; }
  uint64_t ModifiedAt() const { return modified_at_; }
  std::string_view BuildId() const;
  uint32_t Crc32() const;

  struct DebugLink {
    std::string name;
    uint32_t crc32;
  };
  std::optional<DebugLink> Link() const;

  // Null if it has no debug information. Slow the first time, if that is compressed.
  Dwarf* DebugInfo();

  // The function symbol whose extent holds `address`, or "".
  std::string_view SymbolAt(uint64_t address);
  // Where the code that holds `address` begins according to the unwind tables, or else `address`.
  uint64_t FunctionStart(uint64_t address) const;
  // Whether it is in a stub that only jumps to another binary's function.
  bool IsInPlt(uint64_t address) const;
  // Whether the instruction at `address`, or the one before, is the pause of a loop that spins.
  bool PausesAt(uint64_t address) const;

 private:
  struct Symbol {
    uint64_t start, end;
    const char* name;
  };

  ElfFile() = default;
  const std::vector<Symbol>& Symbols();  // By address.

  std::string path_;
  uint64_t size_ = 0, modified_at_ = 0;
  Elf* elf_ = nullptr;
  std::optional<Dwarf*> dwarf_;
  std::optional<std::vector<Symbol>> symbols_;
};

}  // namespace gpuprof
