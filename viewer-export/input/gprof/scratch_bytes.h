#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/output.h"

namespace gpuprof {

// The bytes of a trace that has no file. All such traces share one scratch file, which lasts as
// long as the program, so that a thousand ranks take one descriptor. Any thread may read.
class ScratchBytes {
 public:
  uint64_t Size() const { return blocks_.empty() ? 0 : blocks_.back().end; }
  void Append(std::string_view bytes);
  void Read(uint64_t offset, char* bytes, size_t size) const;  // All of them must be there.
  void CopyTo(Output& output) const;
  // Sends the bytes themselves, since no other process can open the file.
  void Serialise(Archive& archive);

  // Appends to this, which must outlive it.
  std::unique_ptr<Output> AsOutput();

 private:
  struct Block {
    uint64_t end;    // In these bytes.
    uint64_t place;  // Of its start, in the scratch file.
  };

  template <typename Visit>
  void ForEachBlock(Visit visit) const;

  std::vector<Block> blocks_;
};

}  // namespace gpuprof
