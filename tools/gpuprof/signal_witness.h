// Tells whether a signal was sent to this process alone. Its siginfo does not say so. The witness
// is a child in the same process group that blocks every signal: what is sent to the group, to the
// process tree or to the cgroup reaches it too.
#pragma once

#include <sys/types.h>

#include "collector/format/file.h"

namespace gpuprof {

class SignalWitness {
 public:
  // It inherits the caller's blocked signals. Call this before any thread is started.
  SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  ~SignalWitness();

  // Whether it too has had the signal since the last such question. False if it cannot answer.
  bool AlsoGot(int signal);

 private:
  pid_t pid_ = -1;
  format::File socket_;
};

}  // namespace gpuprof
