// For whom PyTorch's autograd threads launch. The thread that calls backward() only waits, so its
// ranges would hold none of the backward pass.
//
// An autograd thread is known by its name, its operators or its stack. A recording may have none of
// these, and then it is a thread that launches almost only while another is in a range that is
// named after backward().
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

class AutogradThreads {
 public:
  // A range that is over sooner cannot have waited for another thread.
  static constexpr int64_t kShortestWait = 10'000;

  // Takes launches in the order of their times.
  class Sweep {
   public:
    explicit Sweep(const AutogradThreads& threads) : backwards_(threads.backwards_.Read()) {}
    // Another thread that is in a range named after backward(): the latest to enter one.
    std::optional<ThreadSerial> InBackward(const Position& launch);

   private:
    struct Backward {
      RunTime start, end;
      ThreadSerial thread;

      bool operator<(const Backward& other) const { return start < other.start; }
    };
    friend class AutogradThreads;

    Sorter<Backward>::Reader backwards_;
    std::map<ThreadSerial, Backward> open_;  // Of each thread, the one that lasts longest.
  };

  void AddRange(const Range& range, bool is_operator);
  void AddLaunch(const Call& launch);

  // After all of those. Whether Identify could find any.
  bool MayExist(const TraceContext& context);
  // For each launch, if MayExist, before IsAutograd.
  void Identify(const Position& launch, Sweep& sweep);
  bool IsAutograd(ThreadSerial thread) const;
  bool HasRanges(ThreadSerial thread) const { return threads_.at(thread).has_ranges; }

 private:
  enum class Meaning : uint8_t { kUnread, kNothing, kBackwardPass, kAutogradNode };
  struct Thread {
    Tid tid{};
    StackId stack{};  // Of a launch.
    bool has_ranges = false, has_launches = false, is_autograd = false, is_main = false;
    uint64_t launches = 0, in_backward = 0;  // Of another thread.
  };

  Meaning MeaningOf(const Label& label);

  std::vector<Meaning> meanings_;  // By the label's index.
  std::map<ThreadSerial, Thread> threads_;
  Sorter<Sweep::Backward> backwards_;
  bool has_backwards_ = false;
};

}  // namespace gpuprof
