#include "viewer-export/input/gprof/frame_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <zstd.h>

#include <cerrno>
#include <cstring>

#include "viewer-export/base/error.h"

namespace gpuprof {
namespace {

using format::FrameHeader;
using format::kFrameMagic;

constexpr size_t kSearchBytes = 64 << 10;

}  // namespace

FrameReader::FrameReader(const TraceBytes& bytes)
    : bytes_(bytes), decompressor_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!decompressor_) throw std::bad_alloc();
  if (bytes.file_bytes == 0 || bytes.scratch.Size() != 0) return;
  file_ = format::File(open(bytes.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file_) throw Error(fmt::format("cannot read {}: {}", bytes.path, std::strerror(errno)));
  struct stat status{};
  if (bytes.inode != 0 && fstat(file_.Get(), &status) == 0 && status.st_ino != bytes.inode) {
    throw Error(bytes.path +
                " reached GPROF_MAX_SIZE and was replaced while it was read; try again");
  }
}

std::string_view FrameReader::Read(uint64_t offset, size_t size) {
  if (offset >= bytes_.Size()) return {};
  size = std::min<uint64_t>(size, bytes_.Size() - offset);
  if (offset >= bytes_.file_bytes) {
    return std::string_view(bytes_.tail).substr(offset - bytes_.file_bytes, size);
  }
  const size_t from_file = std::min<uint64_t>(size, bytes_.file_bytes - offset);
  // What cannot be read stays zero, and so counts as damage.
  buffer_.assign(from_file, '\0');
  if (!file_) bytes_.scratch.Read(offset, buffer_.data(), from_file);
  for (size_t done = 0; file_ && done < from_file;) {
    const ssize_t got = pread(file_.Get(), buffer_.data() + done, from_file - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += got;
  }
  return buffer_.append(bytes_.tail, 0, size - from_file);
}

uint64_t FrameReader::StartOfFrames() {
  format::FileHeader header{};
  const std::string_view bytes = Read(0, sizeof header);
  if (bytes.size() < sizeof header || !bytes.starts_with(format::kFileMagic)) return 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.version >= 1 && header.version <= format::kFormatVersion ? sizeof header : 0;
}

std::optional<Frame> FrameReader::After(uint64_t offset) {
  if (const auto header = format::ParseFrameHeader(Read(offset, sizeof(FrameHeader)))) {
    if (auto frame = Load(offset, *header)) return frame;
  }
  for (++offset; offset < bytes_.Size(); offset += kSearchBytes) {
    const std::string window(Read(offset, kSearchBytes + sizeof(FrameHeader)));
    for (size_t at = window.find(kFrameMagic); at < kSearchBytes;
         at = window.find(kFrameMagic, at + 1)) {
      const auto header = format::ParseFrameHeader(std::string_view(window).substr(at));
      if (!header) continue;
      if (auto frame = Load(offset + at, *header)) return frame;
    }
  }
  return std::nullopt;
}

std::optional<Frame> FrameReader::Before(uint64_t offset) {
  while (offset > 0) {
    const size_t span = std::min<uint64_t>(offset, kSearchBytes);
    offset -= span;
    const std::string window(Read(offset, span + sizeof(FrameHeader)));
    for (size_t at = span; at > 0 && (at = window.rfind(kFrameMagic, at - 1)) < span;) {
      const auto header = format::ParseFrameHeader(std::string_view(window).substr(at));
      if (!header) continue;
      if (auto frame = Load(offset + at, *header)) return frame;
    }
  }
  return std::nullopt;
}

std::optional<Frame> FrameReader::Load(uint64_t offset, const FrameHeader& header) {
  const uint64_t end = offset + sizeof header + header.size;
  if (end > bytes_.Size()) return std::nullopt;
  // A file made of overlapping headers would otherwise have the same bytes checked over and over.
  if (wasted_bytes_ > bytes_.Size() && HoldsHeader(offset + 1, end)) return std::nullopt;
  const std::string_view payload = Read(offset + sizeof header, header.size);
  if (format::PayloadIsIntact(header, payload) && Decompress(payload)) {
    return Frame{offset, end, header.sequence, message_};
  }
  wasted_bytes_ += header.size;
  return std::nullopt;
}

// Takes time in proportion to the distance of the first header.
bool FrameReader::HoldsHeader(uint64_t begin, uint64_t end) {
  for (size_t size = 64;; size *= 2) {
    const std::string_view bytes = Read(begin, std::min<uint64_t>(size, end - begin));
    for (size_t at = 0; (at = bytes.find(kFrameMagic, at)) != std::string_view::npos; ++at) {
      if (format::ParseFrameHeader(bytes.substr(at))) return true;
    }
    if (size >= end - begin) return false;
  }
}

bool FrameReader::Decompress(std::string_view payload) {
  // The values for an unknown size and for an error are above the limit too.
  const uint64_t size = ZSTD_getFrameContentSize(payload.data(), payload.size());
  if (size > format::kMaxFrameBytes) return false;
  message_.resize(size);
  return ZSTD_decompressDCtx(decompressor_.get(), message_.data(), size, payload.data(),
                             payload.size()) == size;
}

}  // namespace gpuprof
