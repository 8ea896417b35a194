// The spool being written: see format/spool_layout.h. For the writer thread alone. It keeps no
// descriptor, and its mappings last as long as the process, since a thread may always be in a ring.
#pragma once

#include <sys/types.h>

#include <string>

#include "collector/format/spool_layout.h"

namespace gpuprof {

class Spool {
 public:
  // Returns 0, or an errno value after removing what it made.
  int Create(const std::string& path, mode_t mode);

  // Zeroed, preallocated memory at the end of the file, or null with errno set. Recovery sees it
  // after the next Publish.
  void* Grow(size_t bytes);
  void Publish() { format::Store(header_->size, size_); }

  void Remove();

  format::SpoolHeader* Header() const { return header_; }  // Null until created.
  const std::string& Path() const { return path_; }

 private:
  void* Map(int descriptor, size_t bytes);

  std::string path_;
  format::SpoolHeader* header_ = nullptr;
  ino_t inode_ = 0;
  uint64_t size_ = 0;
};

}  // namespace gpuprof
