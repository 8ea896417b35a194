// What a frame says about its process, as opposed to its events. trace.proto explains the members.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/schema.h"

namespace gpuprof {

// Frame.symbols, which only offline code writes.
inline constexpr auto kSymbolsTag = static_cast<format::FrameTag>(12);

struct Process {
  std::string run;
  bool run_is_shared = false;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  std::string host;
  std::string boot_id;
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  std::string program;  // The command's first word, without its folder.
  std::string command;  // Its words joined by spaces.
  uint64_t started_at = 0;
  uint64_t window_start = 0;
  int64_t wall_offset = 0;
  uint64_t token = 0;
  std::string spool_path;
  std::string recorder;
  bool has_captures = false;
  uint64_t keep_last = 0;
};

struct FrameFacts {
  std::optional<Process> process;
  std::vector<std::string> notices;
  std::array<uint64_t, format::kMaxLossReasons> losses{};
  uint64_t alive_at = 0;  // Or the End's time, if that is later.
  int64_t wall_offset = 0;
  std::optional<format::Ending> ending;
  uint64_t kept_from = 0;
  uint32_t kept_part = 0;
  bool more_is_kept = false;
  bool has_symbols = false;
};

// Empty if the message is malformed.
std::optional<FrameFacts> ParseFrameFacts(std::string_view message);

}  // namespace gpuprof
