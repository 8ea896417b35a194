#include "tests/standin/truth_log.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "tests/standin/settings.h"

namespace gpuprof::standin {

bool Logging() {
  static const bool logging = !GetSettings().log.empty();
  return logging;
}

LogLine::LogLine(std::string_view event) {
  Add("event", event).Add("pid", getpid()).Add("tid", gettid());
}

// The file is opened for each line, so that the log survives closed descriptors, forks and kills.
LogLine::~LogLine() {
  if (!Logging()) return;
  text_ += "}\n";
  const int file = open(GetSettings().log.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0 || write(file, text_.data(), text_.size()) < 0) std::perror("standin: STANDIN_LOG");
  if (file >= 0) close(file);
}

LogLine& LogLine::AddJson(std::string_view key, std::string_view json) {
  text_.append(text_.empty() ? "{\"" : ",\"").append(key).append("\":").append(json);
  return *this;
}

LogLine& LogLine::Add(std::string_view key, int64_t number) {
  return AddJson(key, std::to_string(number));
}

LogLine& LogLine::Add(std::string_view key, std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    if (byte >= ' ' && byte != '"' && byte != '\\') {
      quoted += static_cast<char>(byte);
    } else {
      std::array<char, 8> escape{};
      std::snprintf(escape.data(), escape.size(), "\\u%04x", byte);
      quoted += escape.data();
    }
  }
  return AddJson(key, quoted + '"');
}

void Violation(std::string_view rule, const std::string& detail) {
  LogLine("violation").Add("rule", rule).Add("detail", detail);
  dprintf(STDERR_FILENO, "standin: VIOLATION %s: %s\n", std::string(rule).c_str(), detail.c_str());
  // Not _exit, which the offending client may have interposed.
  syscall(SYS_exit_group, kViolationStatus);
  __builtin_unreachable();
}

}  // namespace gpuprof::standin
