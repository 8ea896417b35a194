#include "collector/format/framing.h"

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zstd.h>

#include <cstring>
#include <new>

namespace gpuprof::format {
namespace {

constexpr int kCompressionLevel = 1;

uint32_t HeaderChecksum(const FrameHeader& header) {
  return XXH32(&header, offsetof(FrameHeader, header_checksum), 0);
}

}  // namespace

std::string EncodeFileHeader() {
  FileHeader header{.version = kFormatVersion};
  kFileMagic.copy(header.magic, sizeof header.magic);
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

std::optional<FrameHeader> ParseFrameHeader(std::string_view bytes) {
  FrameHeader header;
  if (bytes.size() < sizeof header || !bytes.starts_with(kFrameMagic)) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.header_checksum != HeaderChecksum(header) || header.size > kMaxFrameBytes) {
    return std::nullopt;
  }
  return header;
}

bool PayloadIsIntact(const FrameHeader& header, std::string_view payload) {
  return payload.size() == header.size &&
         XXH32(payload.data(), payload.size(), 0) == header.payload_checksum;
}

Framer::Framer() : compressor_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!compressor_) throw std::bad_alloc();
}

std::string_view Framer::Wrap(std::string_view message, uint32_t sequence) {
  const size_t bound = ZSTD_compressBound(message.size());
  if (framed_.size() < sizeof(FrameHeader) + bound) framed_.resize(sizeof(FrameHeader) + bound);
  char* payload = framed_.data() + sizeof(FrameHeader);
  const size_t size = ZSTD_compressCCtx(compressor_.get(), payload, bound, message.data(),
                                        message.size(), kCompressionLevel);
  // With room for the worst case, only an allocation can fail.
  if (ZSTD_isError(size)) throw std::bad_alloc();

  FrameHeader header{.size = static_cast<uint32_t>(size),
                     .sequence = sequence,
                     .payload_checksum = XXH32(payload, size, 0)};
  kFrameMagic.copy(header.magic, sizeof header.magic);
  header.header_checksum = HeaderChecksum(header);
  std::memcpy(framed_.data(), &header, sizeof header);
  return {framed_.data(), sizeof header + size};
}

}  // namespace gpuprof::format
