// The file by which `gpuprof start` and `stop` reach a job: one line, such as "start 1700000000",
// with the time of asking in nanoseconds of CLOCK_REALTIME, and for `--for` a length in
// nanoseconds. It is replaced by renaming.
//
// The command first makes a folder for the answers, and removes it when it has counted them. An
// answer is an empty file, since appends from several hosts can overwrite each other.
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
  // An answer's name begins with this if the request changed what the process does.
  static constexpr std::string_view kActed = "acted-";

  bool start = false;
  uint64_t time = 0;
  uint64_t length = 0;  // 0 for a capture that lasts until a stop.

  bool operator==(const CaptureRequest&) const = default;

  std::string AnswerFolder() const { return "capture-answers-" + std::to_string(time); }

  std::string Encode() const {
    return (start ? "start " : "stop ") + std::to_string(time) +
           (length != 0 ? " " + std::to_string(length) : "") + "\n";
  }

  static std::optional<CaptureRequest> Parse(std::string_view text) {
    CaptureRequest request{.start = text.starts_with("start ")};
    if (!request.start && !text.starts_with("stop ")) return std::nullopt;
    const char* end = text.data() + text.size();
    auto number = std::from_chars(text.data() + text.find(' ') + 1, end, request.time);
    if (number.ec == std::errc() && number.ptr != end && *number.ptr == ' ') {
      number = std::from_chars(number.ptr + 1, end, request.length);
    }
    return number.ec == std::errc() ? std::optional(request) : std::nullopt;
  }
};

}  // namespace gpuprof::format
