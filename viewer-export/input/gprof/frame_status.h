// What a frame says about its process, as opposed to its events. trace.proto explains the members.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/schema.h"
#include "viewer-export/model/process.h"

namespace gpuprof {

// Frame.symbols, which only offline code writes.
inline constexpr auto kSymbolsTag = static_cast<format::FrameTag>(12);

struct FrameStatus {
  std::optional<Process> process;
  std::vector<std::string> notices, remarks;
  std::array<uint64_t, format::kMaxLossReasons> losses{};
  HostTime alive_at{};  // Or the End's time, if that is later.
  int64_t wall_offset = 0;
  std::optional<format::Ending> ending;
  uint64_t kept_from = 0;
  uint64_t discarded = 0;
  uint32_t kept_part = 0;
  bool more_is_kept = false;
  bool has_symbols = false;
};

// Empty if the message is malformed.
std::optional<FrameStatus> ParseFrameStatus(std::string_view message);

}  // namespace gpuprof
