// Who is recording: the content of the Process message.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace gpuprof {

struct ProcessInfo {
  std::string run;
  bool run_is_shared = false;
  std::string lineage;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  std::string host;
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  std::vector<std::string> command;
  bool records_all_arguments = false;  // Or else only what RedactCommand leaves.
  uint64_t started_at = 0;
  uint64_t window_start = 0;
  int64_t wall_offset = 0;
  std::string sources;
  uint32_t sample_hz = 0;
  std::string recorder;
  bool has_captures = false;
  uint64_t keep_last = 0;

  // The trace's name without its suffix, such as "rank0-host-123".
  std::string FileStem() const;

  // Encodes the Process message. A command line beyond 16 KiB ends in "...".
  std::string Encode(uint64_t token, const std::string& spool_path) const;
};

// The rank and size that a source has learnt, where they differ from what the process started with.
// Forked children keep them.
struct alignas(8) RankAndSize {
  uint32_t rank, world_size;

  explicit operator bool() const { return world_size != 0; }
  // Appended to an encoded Process message, it overrides those two fields.
  std::string Encode() const;
};
inline constinit std::atomic<RankAndSize> corrected_rank{};

uint64_t RandomToken();
std::string ToHex(uint64_t value);

}  // namespace gpuprof
