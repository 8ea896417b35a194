#include "tools/gpuprof/signal_witness.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

namespace gpuprof {
namespace {

// A batch system signals a job's processes one after another.
constexpr timespec kGrace{.tv_nsec = 50'000'000};
constexpr int kAnswerTimeoutMs = 5000;

// `pkill gpuprof` must miss the witness, or the signal would seem to have reached the program.
void Rename() {
  constexpr std::string_view kName = "signal-witness";
  prctl(PR_SET_NAME,
        kName.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal.
  std::ifstream file("/proc/self/cmdline");
  const std::string words(std::istreambuf_iterator<char>(file), {});
  if (words.empty()) return;
  std::memset(program_invocation_name, 0, words.size());
  kName.copy(program_invocation_name, words.size() - 1);
}

[[noreturn]] void Answer(int socket) {
  Rename();
  for (int signal = 0; recv(socket, &signal, sizeof signal, 0) == sizeof signal;) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, signal);
    const bool got = sigtimedwait(&wanted, nullptr, &kGrace) == signal;
    send(socket, &got, sizeof got, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalWitness::SignalWitness() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
  socket_ = format::File(ends[0]);
  const format::File its_end(ends[1]);
  pid_ = fork();
  if (pid_ != 0) return;
  socket_ = format::File();
  Answer(its_end.Get());
}

SignalWitness::~SignalWitness() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

bool SignalWitness::AlsoGot(int signal) {
  pollfd answer{.fd = socket_.Get(), .events = POLLIN};
  bool got = false;
  const bool has_answered = send(socket_.Get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
                            poll(&answer, 1, kAnswerTimeoutMs) == 1 &&
                            recv(socket_.Get(), &got, sizeof got, 0) > 0;
  if (!has_answered) socket_ = format::File();  // A late answer would be taken for the next.
  return got;
}

}  // namespace gpuprof
