#include "viewer-export/input/foreign/byte_stream.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <cerrno>
#include <cstring>

#include "viewer-export/base/error.h"

namespace gpuprof::foreign {

ByteStream::ByteStream(const std::string& path)
    : gzip_(nullptr, gzclose),
      zstd_(nullptr, ZSTD_freeDCtx),
      file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  uint32_t magic = 0;
  if (!file_ || pread(file_.Get(), &magic, sizeof magic, 0) < 0) {
    throw Error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  }
  constexpr size_t kInputBytes = 128 << 10;
  if (magic == ZSTD_MAGICNUMBER ||
      (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
    zstd_.reset(ZSTD_createDCtx());
    if (!zstd_) throw std::bad_alloc();
    input_.resize(kInputBytes);
  } else {
    gzip_.reset(gzdopen(file_.Get(), "rb"));
    if (!gzip_) throw std::bad_alloc();
    file_.Release();
    gzbuffer(gzip_.get(), kInputBytes / 4);
  }
}

bool ByteStream::IsCompressed() const { return zstd_ || gzdirect(gzip_.get()) == 0; }

size_t ByteStream::Read(char* bytes, size_t size) {
  if (!damage_.empty()) return 0;
  if (zstd_) return ReadZstd(bytes, size);
  const size_t count = gzfread(bytes, 1, size, gzip_.get());
  int status = Z_OK;
  if (count < size) gzerror(gzip_.get(), &status);
  if (status == Z_ERRNO) {
    damage_ = std::strerror(errno);
  } else if (status != Z_OK) {
    damage_ = status == Z_BUF_ERROR ? "its gzip data ends early" : "its gzip data is damaged";
  }
  return count;
}

size_t ByteStream::ReadZstd(char* bytes, size_t size) {
  ZSTD_outBuffer output{bytes, size, 0};
  while (output.pos < size && damage_.empty()) {
    if (used_ == filled_) {
      const ssize_t got = read(file_.Get(), input_.data(), input_.size());
      if (got < 0) damage_ = std::strerror(errno);
      used_ = 0;
      filled_ = std::max<ssize_t>(got, 0);
      if (filled_ == 0 && !is_inside_frame_) break;
    }
    ZSTD_inBuffer input{input_.data(), filled_, used_};
    const size_t before = output.pos;
    const size_t wanted = ZSTD_decompressStream(zstd_.get(), &output, &input);
    used_ = input.pos;
    is_inside_frame_ = wanted != 0;
    if (ZSTD_isError(wanted) != 0) {
      damage_ = fmt::format("its zstd data cannot be read: {}", ZSTD_getErrorName(wanted));
    } else if (filled_ == 0 && output.pos == before && is_inside_frame_) {
      damage_ = "its zstd data ends early";
    }
  }
  return output.pos;
}

std::string HeadOf(const std::string& path, size_t size) {
  std::string head(size, '\0');
  head.resize(ByteStream(path).Read(head.data(), size));
  return head;
}

}  // namespace gpuprof::foreign
