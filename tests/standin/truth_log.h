// The ground truth that tests compare traces with, and the way a broken rule is reported.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuprof::standin {

bool Logging();

// One JSON object in STANDIN_LOG, written when the line is destroyed.
class LogLine {
 public:
  explicit LogLine(std::string_view event);
  LogLine(const LogLine&) = delete;
  LogLine& operator=(const LogLine&) = delete;
  ~LogLine();

  LogLine& Add(std::string_view key, std::string_view text);
  LogLine& Add(std::string_view key, int64_t number);
  LogLine& AddJson(std::string_view key, std::string_view json);

 private:
  std::string text_;
};

inline void LogEvent(std::string_view event) { const LogLine line(event); }

inline constexpr int kViolationStatus = 86;

// Says which rule the client broke, on stderr and in the log, and ends the process.
[[noreturn]] void Violation(std::string_view rule, const std::string& detail);

}  // namespace gpuprof::standin
