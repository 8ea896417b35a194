// Gives each moment of one thread a state and a stack.
//
// Some stretches are known exactly: calls that wait for a GPU or for other ranks, recorded waits,
// and the times when the thread was seen blocked. The rest is *free*. Each reading of the thread's
// clocks says how much of the free time since the last was off the CPU. That is `runnable` if the
// thread never gave up its CPU, and blocked if it was never preempted. If it was both, the
// thread's other stretches tell how long each usually lasts.
//
// This leaves two pools of time with no place: on the CPU, and blocked. Each has its *witnesses*,
// which are samples of it with a state, a stack and a weight. A pool is shared out among its
// witnesses in proportion and in order, over runs that end as soon as the weights match the time.
// So totals are unbiased, and a moment is given to a witness close to it. Time that no witness is
// near is `unknown`.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/model/joined_events.h"
#include "viewer-export/model/thread_state.h"

namespace gpuprof {

// A stretch in which a thread had one state and one stack.
struct Moment {
  RunTime start{}, end{};
  Tid tid{};
  State state = State::kUnknown;
  StackId stack{};
  const Label* call = nullptr;  // That the stack leads to. Null for a sample's.
  uint32_t waits = 0;           // How many it is made of, if it is blocked.
  Waker waker{};
  bool is_unsampled = false;   // CPU time that no sample placed.
  bool is_shared_out = false;  // It is CPU time, and has its stack from a nearby witness.
  bool is_folded = false;      // It stands for short waits with no record. Its place is a guess.
  Task task{};                 // That the thread worked for.

  int64_t Duration() const { return end - start; }
};

// A sample, or a short wait that stands for others like it.
struct Witness {
  Moment moment;  // It was taken at `end`.
  int64_t weight;
};

// Takes a thread's events in the order of their times, and visits its moments in order.
class StateSweep {
 public:
  // If the trace does not `count_off_cpu` for this thread, free time beyond the samples' weights is
  // taken to be off the CPU. The witnesses of CPU time go to `kept`, if that is given.
  StateSweep(Tid tid, RunTime start, bool counts_off_cpu, std::function<void(const Moment&)> visit,
             Sequence<Witness>* kept = nullptr)
      : tid_(tid),
        counts_off_cpu_(counts_off_cpu),
        now_(start),
        visit_(std::move(visit)),
        kept_(kept) {}

  void AddCall(const Moment& call);
  // `cpu` of it had a CPU, and it stands for `folded` of waits that have no record.
  void AddWait(const Moment& wait, int64_t cpu, int64_t folded);
  void AddSample(const Sample& sample);
  // At the end of a wait that has `stack`.
  void AddReading(RunTime time, const OffCpu& reading, StackId stack);
  // Leaves out the time from `from` to `to`, which was not recorded.
  void Skip(RunTime from, RunTime to);
  void Finish(RunTime end);

  // A call keeps its state while its thread waits for a core. This is the part of their time in
  // which those of that state did.
  double ShareWithoutCore(State state) const {
    const CallTime& calls = calls_[Raw(state)];
    return calls.time == 0 ? 0 : 1.0 * calls.without_core / calls.time;
  }

 private:
  enum class Kind : uint8_t { kFree, kCall, kWait, kOnCpu, kBlocked, kPlaced };
  struct Piece : Moment {
    Kind kind;
    int64_t off_cpu = 0;
    // These are of a wait.
    int64_t folded = 0;
    int64_t in_handlers = 0;       // The CPU time that samples found outside the kernel.
    bool owns_neighbours = false;  // The blocked time that borders on it is surely its own.
  };
  // The mean length of one kind of time off the CPU, with more weight on the latest.
  struct Usual {
    double time = 0, count = 0;

    void Add(int64_t more_time, int64_t more_count);
    double Of(int64_t so_many) const { return count == 0 ? 0 : time / count * so_many; }
  };
  // Of the thread's calls in one state. Samples fall only into those that spin.
  struct CallTime {
    int64_t time = 0, sampled = 0, without_core = 0;
  };
  struct Pool {
    std::vector<Witness> witnesses;
    std::optional<Witness> latest;
  };

  void AdvanceTo(RunTime time);
  void AddPiece(const Piece& whole, RunTime end);
  void Take(const OffCpu& reading);
  void CloseStretch(StackId stack);
  void CloseWithoutReading(int64_t on_cpu);
  int64_t SettleWaits(int64_t off_cpu, std::optional<int64_t>& switches);
  void FindOwner(int64_t switches);
  void SettleWait(const Piece& wait);
  int64_t RunnablePart(int64_t off_cpu, int64_t switches, int64_t preemptions);
  void SettleFree(size_t index, const Piece& runnable, int64_t& runnable_left, uint32_t& waits);
  void AddCpuWitness(Moment moment, int64_t weight);
  void ShareOut(Pool& pool, bool is_blocked);
  void ShareRun(std::span<const Piece* const> pieces, std::span<const Witness> witnesses);
  void Flush();

  const Tid tid_;
  const bool counts_off_cpu_;
  RunTime now_;
  std::function<void(const Moment&)> visit_;
  Sequence<Witness>* kept_;

  std::optional<Piece> call_, wait_;  // Those that reach beyond `now_`.
  std::vector<Piece> stretch_;        // Since the last sample or reading.
  std::optional<OffCpu> reading_;     // What has been read in the stretch.
  int64_t sample_period_ = 0;
  StackId sampled_stack_{};   // The latest.
  int64_t cpu_of_waits_ = 0;  // It has its place, and yet some sample will stand for it.
  Usual sleep_, preemption_;
  std::array<CallTime, Raw(State::kUnknown) + 1> calls_{};  // By state.
  std::vector<Piece> settled_;                              // In order.
  Pool on_cpu_, blocked_;
  std::set<Tid> wakers_;  // Of witnesses.
  std::vector<Moment> placed_;
  std::optional<Moment> unvisited_;  // The next may add to it.
};

}  // namespace gpuprof
