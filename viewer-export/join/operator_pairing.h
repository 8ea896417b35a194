#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

#include "viewer-export/join/observer.h"

namespace gpuprof {

// Pairs the begins and ends of PyTorch's operators by their ids. Most nest on their thread. One
// that ends on another thread, or after its parent, is asynchronous: it has no self time, and what
// ran inside it counts as its parent's children.
class OperatorPairing {
 public:
  // Where a thread is, as Pairing tracks it.
  struct Place {
    Position position;
    uint64_t calls_begun;
  };

  OperatorPairing(Window window, const Captures& captures, Observer& output)
      : window_(window), captures_(captures), output_(output) {}

  void Begin(const Event& event, Place place);
  void End(uint64_t id, Place place);
  void Allocate(uint64_t thread, int64_t time, uint64_t bytes);

  std::vector<Origin::Enclosure> OpenOn(uint64_t thread) const;  // Outermost first.

  // A thread's open operators are delivered as far as they got, and go on in its next capture.
  bool HasOpen(uint64_t thread) const;
  void LeaveCapture(Place place);
  void EnterCapture(Position& now, uint64_t calls_begun);

  // Forgets what a thread, or any thread, has open, and returns how many that were.
  uint64_t Abandon(uint64_t thread);
  uint64_t AbandonAll();
  // Forgets the ends that have had no begin, and returns how many there were.
  uint64_t DropUnpairedEnds();
  size_t Size() const { return thread_of_.size() + detached_.size() + early_ends_.size(); }

  // Delivers what is still open, ended at `last_time`.
  void Finish(int64_t last_time);

 private:
  struct Open {
    uint64_t id;
    const Label* label;
    StackId stack;
    uint32_t tid;
    Place first;
    int64_t children = 0;
    uint64_t allocated = 0;
  };
  using Stack = std::vector<Open>;

  void Detach(Stack& stack, size_t index);
  void Pop(Stack& stack, Place last, bool open);
  void DeliverAsynchronous(const Open& begun, int64_t time, bool open);
  void Deliver(const Open& begun, Place last, bool nests, bool open);

  Window window_;
  const Captures& captures_;
  Observer& output_;
  std::unordered_map<uint64_t, Stack> stacks_;        // By thread.
  std::unordered_map<uint64_t, uint64_t> thread_of_;  // By id, for all in `stacks_`.
  std::unordered_map<uint64_t, Open> detached_;
  std::unordered_map<uint64_t, int64_t> early_ends_;  // Read before their begins.
  uint64_t unpaired_ends_ = 0;
};

}  // namespace gpuprof
