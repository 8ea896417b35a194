// A spool that some other process wrote, mapped for reading.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

#include "collector/format/file.h"
#include "collector/format/spool_layout.h"

namespace gpuprof::format {

class MappedSpool {
 public:
  // Follows no link, and never waits on a pipe that was put in a spool's place.
  MappedSpool(const std::string& path, int access);
  MappedSpool(const MappedSpool&) = delete;
  ~MappedSpool();

  int Error() const { return error_; }
  int Descriptor() const { return file_.Get(); }
  const struct stat& Status() const { return status_; }
  std::string_view Bytes() const { return bytes_; }

  // Null unless the file is large enough and finished.
  const SpoolHeader* Header() const;

  // Whether its process may still record. Otherwise this now holds `lock`, an operation of flock.
  // `written_at` is when its trace last changed.
  bool IsLive(int lock, time_t written_at) const;

 private:
  void CoverHoles() const;

  File file_;
  struct stat status_{};
  int error_ = 0;
  std::string_view bytes_;
};

}  // namespace gpuprof::format
