// The bytes of a .gprof file around its messages: a FileHeader, then frames. All little-endian. A
// *frame* here is one compressed block of the file; a function's place in a stack is a StackFrame.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct ZSTD_CCtx_s;

namespace gpuprof::format {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kFileMagic = "\x89GPROF\r\n";
inline constexpr uint32_t kFormatVersion = 2;
inline constexpr std::string_view kFrameMagic = "\xF7gpf";

// Writers stay within these limits, and readers refuse what does not.
inline constexpr size_t kMaxFrameBytes = 4 << 20;  // Compressed or not.
inline constexpr size_t kMaxNameBytes = 16 << 10;
inline constexpr size_t kMaxStackDepth = 512;

struct FileHeader {
  char magic[8];
  uint32_t version;
};

// Followed by `size` bytes: one zstd frame, with its content size, of one Frame message.
struct FrameHeader {
  char magic[4];
  uint32_t size;
  uint32_t sequence;          // From 0.
  uint32_t payload_checksum;  // XXH32, seed 0.
  uint32_t header_checksum;   // Of the 16 bytes above.
};

std::string EncodeFileHeader();

// The header at the start of `bytes`, if it is whole, undamaged and within the size limit.
std::optional<FrameHeader> ParseFrameHeader(std::string_view bytes);

bool PayloadIsIntact(const FrameHeader& header, std::string_view payload);

// Compresses and frames messages, reusing its memory. One thread at a time.
class Framer {
 public:
  Framer();

  // Valid until the next call. Throws std::bad_alloc.
  std::string_view Wrap(std::string_view message, uint32_t sequence);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> compressor_;
  std::string framed_;
};

}  // namespace gpuprof::format
