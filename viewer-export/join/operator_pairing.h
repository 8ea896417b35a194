#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

#include "viewer-export/join/observer.h"
#include "viewer-export/join/range_cutter.h"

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

  OperatorPairing(Window window, const Captures& captures, RangeCutter& cutter,
                  EventHandler& output)
      : window_(window), captures_(captures), cutter_(cutter), output_(output) {}

  // `is_range` says that it is a record_function block for which no NVTX range stands.
  void Begin(const Event& event, Place place, bool is_range);
  void End(uint64_t id, Place place);
  void Allocate(ThreadSerial thread, RunTime time, uint64_t bytes);

  // Blocks that are ranges share their thread's time with NVTX's. If one is open that began after
  // `innermost`, an NVTX range's start or null, it takes `time`. The result is for that range.
  int64_t ChargeRanges(ThreadSerial thread, const Position* innermost, int64_t time) {
    return has_ranges_ ? ChargeBlock(thread, innermost, time) : time;
  }
  // emit_nvtx has pushed a range, which may stand for the block that has just begun.
  void NoteEmittedRange(ThreadSerial thread, Name name);

  std::vector<Origin::Enclosure> OpenOn(ThreadSerial thread) const;  // Outermost first.

  // A thread's open operators are delivered as far as they got, and go on in its next capture.
  size_t Depth(ThreadSerial thread) const;
  void LeaveCapture(Place place);
  void EnterCapture(Position& now, uint64_t calls_begun);

  // Forgets what a thread, or any thread, has open, and returns how many that were.
  uint64_t Abandon(ThreadSerial thread);
  uint64_t AbandonAll();
  // Forgets the ends that have had no begin, and returns how many there were.
  uint64_t DropUnpairedEnds();
  size_t Size() const { return thread_of_.size() + detached_.size() + early_ends_.size(); }

  // Delivers what is still open, ended at `last_time`.
  void Finish(RunTime last_time);

 private:
  struct Open {
    uint64_t id;
    const Label* label;
    StackId stack;
    Tid tid;
    Place first;
    bool is_range;
    int64_t children = 0, self_as_range = 0;
    uint64_t allocated = 0;
  };
  using Stack = std::vector<Open>;

  static Open* InnermostRange(std::span<Open> stack);
  int64_t ChargeBlock(ThreadSerial thread, const Position* innermost, int64_t time);
  void GiveBack(std::span<Open> around, const Open& block);
  void Detach(Stack& stack, size_t index);
  void Pop(Stack& stack, Place last, bool open);
  void DeliverAsynchronous(const Open& begun, RunTime time, bool open);
  void Deliver(const Open& begun, Place last, bool nests, bool open);

  Window window_;
  const Captures& captures_;
  RangeCutter& cutter_;
  EventHandler& output_;
  std::unordered_map<ThreadSerial, Stack> stacks_;
  std::unordered_map<uint64_t, ThreadSerial> thread_of_;  // By id, for all in `stacks_`.
  std::unordered_map<uint64_t, Open> detached_;
  std::unordered_map<uint64_t, RunTime> early_ends_;  // Read before their begins.
  // What blocks took before they turned out to be asynchronous, and no block around them has back.
  std::unordered_map<ThreadSerial, int64_t> owed_;
  uint64_t unpaired_ends_ = 0;
  bool has_ranges_ = false;
};

}  // namespace gpuprof
