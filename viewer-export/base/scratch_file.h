#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "collector/format/file.h"

namespace gpuprof {

std::string TemporaryFolder();  // $TMPDIR, or /tmp.

// A file with no name in $TMPDIR, created at the first Append. Failures throw Error.
class ScratchFile {
 public:
  ScratchFile() = default;
  ScratchFile(ScratchFile&&) = default;
  ScratchFile& operator=(ScratchFile&&) = default;
  ~ScratchFile();

  void Append(const void* bytes, size_t size);
  void Write(uint64_t offset, const void* bytes, size_t size);  // Over what was appended.
  void Read(uint64_t offset, void* bytes, size_t size) const;
  uint64_t Size() const { return size_; }

 private:
  format::File file_;
  std::string folder_;
  uint64_t size_ = 0;
};

}  // namespace gpuprof
