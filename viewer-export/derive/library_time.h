// A trace's CPU time by activity and library, with the work of thread pools charged to its callers.
//
// A library's own thread has none of the user's code on its stack. What it computes belongs to the
// call that is inside the same library at that time, which waits for it or works beside it. If
// several are, it is the one that entered last.
#pragma once

#include <functional>
#include <optional>
#include <unordered_set>

#include "viewer-export/base/sums.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

struct LibraryCost : StackActivity {
  Tid tid;
  std::optional<StackId> stack;  // The caller's, for a pool's work. Empty if no sample explains it.
  bool is_in_pool;
  bool has_caller;  // False for a pool's spinning, and for work that no call waits for.
  uint64_t time;
};

class LibraryTime final : public TraceFact {
 public:
  explicit LibraryTime(Facts& facts) : states_(facts.Get<ThreadStates>()) {}

  // At End. The costs add up to the CPU time of all samples.
  void ForEach(const std::function<void(const LibraryCost&)>& visit) const;

  void Begin(const TraceContext& context) override;
  void OnSample(const Sample& sample) override;
  void End() override;
  void ForgetTrace() override;

 private:
  struct Key {
    Tid tid;
    StackId stack, caller;
    bool is_unsampled, is_gc, is_in_pool;

    auto operator<=>(const Key&) const = default;
    struct Hash {
      size_t operator()(const Key& key) const {
        return (Raw(key.tid) + size_t{65'537} * Raw(key.caller)) * 1'000'003 + Raw(key.stack);
      }
    };
  };
  struct Time {
    uint64_t time = 0;

    void Add(const Time& other) { time += other.time; }
  };
  // A stretch that a caller spent inside a library.
  struct Stint {
    RunTime start, end;
    Tid tid;
    StackId stack;

    bool operator<(const Stint& other) const {
      return std::tie(start, tid) < std::tie(other.start, other.tid);
    }
  };
  struct PoolSample {
    RunTime time;
    Key key;
    uint64_t cpu;

    bool operator<(const PoolSample& other) const { return time < other.time; }
  };

  bool IsInPool(Tid tid, const StackTraits& traits) const;
  Sorter<Stint> FindCallers() const;

  ThreadStates& states_;
  Tid main_thread_{};
  Sums<Key, Time> sums_;
  Sorter<PoolSample> pool_samples_;
  std::unordered_set<Name> pools_;  // The libraries of those.
};

}  // namespace gpuprof
