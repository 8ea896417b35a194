// The slow requests of a job, each with what set it apart from a typical one of its process.
#pragma once

#include <array>

#include "viewer-export/derive/serving/shares.h"

namespace gpuprof::serving {

// All but its texts.
struct SlowTimes {
  RequestNumber number;
  Payload payload;
  Tid tid;
  CommonTime start;
  int64_t duration, extra;
  std::array<int64_t, kParts> parts;

  Part part;              // In which the request met the cause.
  State state;            // Of the thread that ran the cause, or none.
  int64_t explained;      // The part of `extra` that the cause accounts for.
  RequestNumber culprit;  // kNobody unless it is a victim.
  Payload culprits_payload;
  bool is_compiling;
  bool is_usual;    // Typical requests spend time on the same, only less.
  bool is_warm_up;  // No typical request had ended before it began.
};

struct SlowRequest : SlowTimes {
  Rank rank;
  Pid pid;
  Name name, category;
  Name function, site;  // Of the cause.
  Name waiter;          // The site at which a thread waited for it, if one did.
};

// Slow requests that have the same cause.
struct Cause {
  State state;
  bool is_compiling;
  Name place;  // A function or a site. Empty if it is unknown, or the state strikes anywhere.

  auto operator<=>(const Cause&) const = default;
  static Cause Of(State state, bool is_compiling, Name function, Name site);
  static Cause Of(const SlowRequest& slow) {
    return Of(slow.state, slow.is_compiling, slow.function, slow.site);
  }
};

struct CauseTotals {
  Cause cause;
  Name site, waiter;  // Those with the most time.
  uint64_t culprits = 0, victims = 0;
  // Requests that waited for it, though it was no request's work. They are not among the above.
  uint64_t bystanders = 0;
  uint64_t time = 0, usual_time = 0, longest = 0;
  Part waited_in = Part::kWork;  // Where those that waited spent the most time.

  // "sleeping", "compiling" and so on.
  std::string_view Doing() const;
};

// The requests of one process, which may be slower than the job's as a whole.
struct Server {
  Rank rank;
  Pid pid;
  uint64_t count;
  int64_t median;

  auto operator<=>(const Server&) const = default;
};

class SlowRequests final : public Fact {
 public:
  SlowRequests(Facts& facts, Requests::Scope scope);

  // These are for when all ranks have ended.
  const RequestSeries& Series() const { return requests_.Series(); }
  void ForEach(const std::function<void(const SlowRequest&)>& visit) const;
  // Without the warm-up, and the most time first.
  std::vector<CauseTotals> Causes() const;
  std::vector<Server> Servers() const;
  int64_t P99Without(std::span<const Cause> causes) const;

  void Begin(const TraceContext& context) override;
  void OnAwait(const Await& await) override { awaits_.Add(await); }
  void End() override;
  void ForgetTrace() override { awaits_ = Sequence<Await>(); }
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(processes_); }

 private:
  struct Record : SlowTimes {
    uint32_t name, category, function, site, waiter;  // Indexes into its process's texts.
  };
  struct OfProcess {
    Name series;
    Server server;
    std::vector<Name> texts;
    Tape<Record> records;
  };

  const Requests& requests_;
  ThreadStates& states_;
  Sites& sites_;
  const TraceContext* context_ = nullptr;
  Sequence<Await> awaits_;
  std::shared_ptr<SpillBuffer> store_ = std::make_shared<SpillBuffer>(Tape<Record>::kOwnMemory);
  std::vector<OfProcess> processes_;
};

}  // namespace gpuprof::serving
