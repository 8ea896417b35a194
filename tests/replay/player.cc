#include "tests/replay/player.h"

#include <semaphore.h>

#include <thread>

#include "tests/replay/clock.h"
#include "tests/replay/cuda_player.h"
#include "tests/replay/nvtx_player.h"

namespace gpuprof::replay {
namespace {

// The threads take turns in the order of the plan, so that one clock is right for all of them.
class Player {
 public:
  Player(Process& process, const std::map<uint32_t, standin::DeviceInfo>& devices)
      : plan_(MakePlan(process)),
        cuda_(process, plan_, devices),
        nvtx_(process),
        turns_(plan_.thread_count) {
    for (sem_t& turn : turns_) sem_init(&turn, 0, 0);
  }

  void Run() {
    std::vector<std::jthread> threads;
    for (ThreadIndex thread = 1; thread < plan_.thread_count; ++thread) {
      threads.emplace_back([this, thread] { TakeTurns(thread); });
    }
    PassTheTurn();
    TakeTurns(0);
  }

 private:
  void TakeTurns(ThreadIndex thread) {
    nvtx_.NameThisThread(thread);
    while (true) {
      if (sem_wait(&turns_[thread]) != 0) continue;  // A signal handler ran.
      if (next_ == plan_.steps.size()) return;
      while (next_ < plan_.steps.size() && plan_.steps[next_].thread == thread) {
        Perform(plan_.steps[next_++]);
      }
      PassTheTurn();
    }
  }

  void PassTheTurn() {
    if (next_ < plan_.steps.size()) {
      sem_post(&turns_[plan_.steps[next_].thread]);
      return;
    }
    AdvanceClockTo(plan_.last_time);
    for (sem_t& turn : turns_) sem_post(&turn);
  }

  void Perform(const Step& step) {
    AdvanceClockTo(step.time);
    switch (step.action) {
      case Step::Action::kEnterCall:
        return cuda_.Enter(step.item);
      case Step::Action::kExitCall:
        return cuda_.Exit(step.item);
      case Step::Action::kPublish:
        return cuda_.Publish(step.item);
      case Step::Action::kBeginAnnotation:
        return nvtx_.Begin(step.item);
      case Step::Action::kEndAnnotation:
        return nvtx_.End(step.item);
    }
  }

  Plan plan_;
  CudaPlayer cuda_;
  NvtxPlayer nvtx_;
  std::vector<sem_t> turns_;
  size_t next_ = 0;
};

}  // namespace

void Play(Process& process, const std::map<uint32_t, standin::DeviceInfo>& devices) {
  Player(process, devices).Run();
}

}  // namespace gpuprof::replay
