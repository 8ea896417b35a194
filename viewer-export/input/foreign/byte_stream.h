#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collector/format/file.h"

struct gzFile_s;
struct ZSTD_DCtx_s;

namespace gpuprof::foreign {

// The content of a file that is plain, or compressed with gzip or zstd. It is opened read-only.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path);  // Throws Error.

  // Fewer than `size` only at the end, or at damage.
  size_t Read(char* bytes, size_t size);
  // Why the content ended early, or "".
  const std::string& Damage() const { return damage_; }
  bool IsCompressed() const;

 private:
  size_t ReadZstd(char* bytes, size_t size);

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;  // It also reads plain files.
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> zstd_;
  format::File file_;  // This and the next four are for zstd.
  std::vector<char> input_;
  size_t used_ = 0, filled_ = 0;
  bool is_inside_frame_ = false;
  std::string damage_;
};

// The first bytes of a file's content. Throws Error.
std::string HeadOf(const std::string& path, size_t size);

}  // namespace gpuprof::foreign
