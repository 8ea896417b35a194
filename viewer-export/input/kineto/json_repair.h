// Kineto writes names and log lines into its JSON as they are, so what it writes is often not
// valid: quotes, backslashes and control bytes are not escaped, and values are bare words or
// absent.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gpuprof::foreign {

inline constexpr size_t kMaxJsonDepth = 64;

struct RepairedJson {
  enum class Outcome : uint8_t { kRepaired, kTextEnded, kTooDeep, kHopeless };

  Outcome outcome;
  std::string json;  // Valid, if it was repaired.
  size_t used;       // The bytes of the text that it stands for.
};

// Rewrites the value that `text` starts with.
RepairedJson RepairJson(std::string_view text, bool is_event);

// The first place after the start of `text` where an event seems to begin, or npos.
size_t FindNextEvent(std::string_view text);

}  // namespace gpuprof::foreign
