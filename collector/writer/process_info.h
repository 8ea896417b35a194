// Who is recording: the content of the Process message.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "collector/format/membership.h"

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
  std::vector<uint32_t> ancestors;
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

// The groups that the process has joined. Lock-free: any thread adds, and the writer reads.
class Memberships {
 public:
  // Returns false if there is no room.
  bool Add(const format::Membership& membership);
  // Encodes those from index `next` on, to be appended to a Process message, and advances `next`.
  std::string EncodeFrom(size_t& next) const;
  void Clear();  // For a forked child.

 private:
  struct Entry {
    std::atomic<bool> is_complete;
    format::Membership membership;
  };
  std::atomic<size_t> count_;
  Entry entries_[format::kMaxMemberships];
};
inline constinit Memberships memberships{};

uint64_t RandomToken();
std::string ToHex(uint64_t value);

}  // namespace gpuprof
