#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "collector/format/file.h"
#include "collector/format/framing.h"
#include "viewer-export/input/gprof/scratch_bytes.h"

struct ZSTD_DCtx_s;

namespace gpuprof {

// A trace's bytes: the start of a file, then frames recovered from a spool. Fixing both when the
// trace is opened gives every later pass the same snapshot of a running process.
struct TraceBytes {
  std::string path;
  uint64_t file_bytes = 0;
  std::string tail;
  uint64_t inode = 0;    // If not 0, the file must still be this one.
  ScratchBytes scratch;  // If it has any, they stand in for the file.

  uint64_t Size() const { return file_bytes + tail.size(); }
};

struct Frame {
  uint64_t begin = 0;  // Offsets in the trace.
  uint64_t end = 0;
  uint32_t sequence = 0;
  std::string_view message;  // Valid until the reader's next call.
};

// Finds the intact frames of a trace, whatever lies between them, in time linear in its size.
class FrameReader {
 public:
  // `bytes` must outlive this. Throws Error if the file cannot be opened.
  explicit FrameReader(const TraceBytes& bytes);

  // Fewer than `size` at the end. Valid until the next call.
  std::string_view Read(uint64_t offset, size_t size);

  // Where the first frame should be: after the file's header, or at 0 if that is damaged.
  uint64_t StartOfFrames();

  // The first frame that begins at or after `offset`.
  std::optional<Frame> After(uint64_t offset);
  // The last frame that begins before `offset`.
  std::optional<Frame> Before(uint64_t offset);

 private:
  std::optional<Frame> Load(uint64_t offset, const format::FrameHeader& header);
  bool HoldsHeader(uint64_t begin, uint64_t end);
  bool Decompress(std::string_view payload);

  const TraceBytes& bytes_;
  format::File file_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decompressor_;
  std::string buffer_, message_;
  uint64_t wasted_bytes_ = 0;  // In payloads that proved damaged.
};

}  // namespace gpuprof
