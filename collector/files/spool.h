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

  // Zeroed memory for a channel at the end of the file, or null with errno set. Only its header has
  // disk blocks: see base/sparse_region.h. Recovery sees it after the next Publish.
  void* Grow(size_t bytes);
  void Publish() { format::Store(header_->size, size_); }

  // Whether its file system can spare more pages.
  bool HasRoom() const;

  void Remove();
  bool Exists() const { return header_ != nullptr && !is_removed_; }

  format::SpoolHeader* Header() const { return header_; }  // Null until created.
  const std::string& Path() const { return path_; }

 private:
  void* Map(int descriptor, size_t bytes, size_t allocated);

  std::string path_;
  format::SpoolHeader* header_ = nullptr;
  ino_t inode_ = 0;
  uint64_t size_ = 0;
  bool is_removed_ = false;
};

}  // namespace gpuprof
