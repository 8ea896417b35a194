// The file by which `gpuprof start` and `stop` reach a job: one line, such as "start 1700000000",
// with the time of asking in nanoseconds of CLOCK_REALTIME. It is replaced by renaming.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpuprof::format {

struct CaptureRequest {
  static constexpr const char* kFileName = "capture-request";
  static constexpr uint64_t kPollInterval = 100'000'000;

  bool start = false;
  uint64_t time = 0;

  bool operator==(const CaptureRequest&) const = default;

  std::string Encode() const { return (start ? "start " : "stop ") + std::to_string(time) + "\n"; }

  static std::optional<CaptureRequest> Parse(std::string_view text) {
    CaptureRequest request{.start = text.starts_with("start ")};
    if (!request.start && !text.starts_with("stop ")) return std::nullopt;
    const char* end = text.data() + text.size();
    const auto number = std::from_chars(text.data() + text.find(' ') + 1, end, request.time);
    return number.ec == std::errc() ? std::optional(request) : std::nullopt;
  }
};

}  // namespace gpuprof::format
