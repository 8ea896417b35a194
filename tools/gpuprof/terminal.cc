#include "tools/gpuprof/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <mutex>

#include "tools/gpuprof/variable.h"

namespace gpuprof {
namespace {

constexpr size_t kUsualWidth = 80;

std::mutex stderr_mutex;
bool shows_status = false;

bool TakesEscapes(int descriptor) { return isatty(descriptor) != 0 && Variable("TERM") != "dumb"; }

// One write, so that the lines of ranks do not mix.
void ReplaceStatus(std::string_view text, bool is_status) {
  const std::lock_guard lock(stderr_mutex);
  std::fputs(fmt::format("{}{}", shows_status ? "\r\x1b[K" : "", text).c_str(), stderr);
  shows_status = is_status;
}

}  // namespace

std::string Coloured(std::string_view text, Colour colour, int descriptor) {
  if (!TakesEscapes(descriptor) || !Variable("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

size_t StatusWidth() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);  // -1 if it is not our controlling terminal.
  if (!TakesEscapes(STDERR_FILENO) || (foreground > 0 && foreground != getpgrp())) return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                         : kUsualWidth;
}

void ShowStatus(std::string_view text) { ReplaceStatus(text, !text.empty()); }
void WriteLine(std::string_view text) { ReplaceStatus(std::string(text) + '\n', false); }

void EndQuietlyOnClosedPipe() {
  std::signal(SIGPIPE, SIG_DFL);
  sigset_t pipe_signal;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  sigprocmask(SIG_UNBLOCK, &pipe_signal, nullptr);
}

}  // namespace gpuprof
