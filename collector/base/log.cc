#include "collector/base/log.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <clocale>
#include <cstring>

#include "collector/base/own_stack.h"

namespace gpuprof {
namespace {

LogLevel log_level = LogLevel::kQuiet;
struct stat original_stderr;
locale_t plain_locale;

// A queue. Its producers, the writer and the request watcher, hold the lock. Its consumer is the
// supervisor.
std::atomic<bool> relay_locked;
constexpr uint64_t kRelaySlots = 8;
Message relayed[kRelaySlots];
std::atomic<uint64_t> relayed_count, printed_count;
Wakeup* relay_wakeup;
GPROF_THREAD_LOCAL bool thread_relays = false;

void Print(const Message& line) {
  struct stat now{};
  if (Syscall(SYS_fstat, STDERR_FILENO, &now) != 0 || now.st_dev != original_stderr.st_dev ||
      now.st_ino != original_stderr.st_ino) {
    return;
  }
  // Signals are blocked here, so a full pipe must not hold the thread. The trace has warnings too.
  pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
  timespec timeout = ToTimespec(50 * kMillisecond);
  if (Syscall(SYS_ppoll, &room, 1, &timeout, nullptr) == 0) return;
  // A closed pipe or a size limit must not kill the program, nor a terminal stop it.
  const SignalBlock block(MaskOf(SIGPIPE) | MaskOf(SIGXFSZ) | MaskOf(SIGTTOU));
  SignalMask already_pending = 0;
  Syscall(SYS_rt_sigpending, &already_pending, sizeof already_pending);
  const long result = Syscall(SYS_write, STDERR_FILENO, line.bytes, line.size);
  if (result != -EPIPE && result != -EFBIG) return;
  const SignalMask raised = MaskOf(result == -EPIPE ? SIGPIPE : SIGXFSZ) & ~already_pending;
  const timespec no_wait{};
  Syscall(SYS_rt_sigtimedwait, &raised, nullptr, &no_wait, sizeof raised);
}

void Log(MessageParts words) {
  Message line = Join({"gprof: "});
  Append(line, words);
  line.bytes[line.size++] = '\n';
  if (!thread_relays) return Print(line);
  // Our threads block signals, so no handler can find its own thread holding the lock.
  while (relay_locked.exchange(true)) Pause(1000);
  if (relayed_count - printed_count < kRelaySlots) {
    relayed[relayed_count % kRelaySlots] = line;
    ++relayed_count;
  }
  relay_locked = false;
  if (relay_wakeup != nullptr) relay_wakeup->Notify();
}

}  // namespace

void Append(Message& message, MessageParts words) {
  for (std::string_view word : words) {
    message.size +=
        word.copy(message.bytes + message.size, sizeof message.bytes - 1 - message.size);
  }
}

Message Join(MessageParts words) {
  Message message;
  message.size = 0;
  Append(message, words);
  return message;
}

void StartLog(LogLevel level, Wakeup* relay) {
  log_level = Syscall(SYS_fstat, STDERR_FILENO, &original_stderr) == 0 ? level : LogLevel::kQuiet;
  relay_wakeup = relay;
  plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
}

void LogWarning(MessageParts words) {
  if (log_level >= LogLevel::kWarn) OnOwnStack([&] { Log(words); });
}

void LogDebug(MessageParts words) {
  if (log_level >= LogLevel::kDebug) LogWarning(words);
}

void RelayMessagesOfThisThread() { thread_relays = true; }
bool HasRelayedMessages() { return printed_count != relayed_count; }

void ForgetRelayedMessages() {
  relay_locked = false;
  printed_count = relayed_count.load();
}

void PrintRelayedMessages() {
  for (; HasRelayedMessages(); ++printed_count) Print(relayed[printed_count % kRelaySlots]);
}

std::string_view ErrorText(int error) {
  return plain_locale != nullptr ? strerror_l(error, plain_locale) : std::strerror(error);
}

}  // namespace gpuprof
