// The .gprof file being written. For the writer thread alone. Methods return 0 or an errno value.
#pragma once

#include <sys/stat.h>

#include <string>

#include "collector/format/file.h"

namespace gpuprof {

class TraceOutput {
 public:
  // Creates `folder` if need be, and in it `stem`.gprof, or `stem`-1.gprof and so on if that
  // exists.
  int Create(const std::string& folder, const std::string& stem);

  // Creates exactly `path`.
  int CreateAt(const std::string& path);
  // Renames `other` over this file, and appends to that file from then on.
  int ReplaceWith(TraceOutput& other);

  // Whether so many more bytes would leave the program some room on the disk.
  bool HasRoomFor(size_t bytes);
  int Append(std::string_view bytes);
  void Sync();

  // A later Append opens the file again.
  void Close();
  void Remove();

  const std::string& Path() const { return path_; }
  uint64_t Size() const { return size_; }
  bool SuitsSpool() const { return suits_spool_; }

 private:
  int Open(int flags);
  bool DescriptorIsOurs(struct stat& status) const;

  std::string path_;
  format::File file_;
  struct stat identity_{};
  uint64_t size_ = 0, room_until_ = 0;
  bool suits_spool_ = false;
};

// Like mkdir -p. Returns 0 or an errno value.
int MakeFolders(const std::string& path);

}  // namespace gpuprof
