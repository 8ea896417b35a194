// Finds the range that marks a request, and keeps the times of its instances in scratch space.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "viewer-export/base/sorter.h"
#include "viewer-export/base/tape.h"
#include "viewer-export/derive/range_names.h"

namespace gpuprof {

// One whole instance: it ended, and neither a capture nor the window cut it.
struct Request {
  CommonTime start;
  int64_t duration;
};

struct RequestSeries {
  Name name;  // As `nvtx` shows it. Empty if the job has no such range.
  bool is_service = false;
  uint64_t count = 0, total = 0;
  int64_t median = 0, p99 = 0;
};

// Interpolates between neighbours. `sorted` visits `count` values in rising order.
std::vector<int64_t> ExactQuantiles(
    uint64_t count, std::initializer_list<double> fractions,
    const std::function<void(const std::function<void(int64_t)>&)>& sorted);

class Requests final : public Fact {
 public:
  // Which programs have requests. With --range, any has.
  enum class Scope : uint8_t { kServices, kAnyProgram };

  // A whole range of the trace that is being read.
  struct Instance {
    RunTime start, end;
    const Label* label;
    Payload payload;
    Tid tid, end_tid;
    Task task, parent_task;
    bool nests;

    int64_t Duration() const { return end - start; }
    bool operator<(const Instance& other) const { return start < other.start; }
  };

  Requests(Facts& facts, Scope scope);

  // These two are for End. The name is empty if this trace has no requests.
  Name NameInTrace() const { return trace_.chosen; }
  void ForEachInTrace(const std::function<void(const Instance&, bool is_request)>& visit) const;

  // These two are for when all ranks have ended. Requests come process by process, in no order.
  const RequestSeries& Series() const;
  void ForEach(const std::function<void(const Request&)>& visit) const;

  void Begin(const TraceContext& context) override { context_ = &context; }
  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override {
    if (const auto block = op.AsRange()) OnRange(*block);
  }
  void OnCommunication(const Communication& communication) override {
    trace_.calls_mpi = trace_.calls_mpi || communication.call.label->api == format::Api::kMpi;
  }
  void OnWait(const Wait& wait) override;
  void End() override;
  void ForgetTrace() override { trace_ = TraceState(); }
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(found_); }

 private:
  // The ranges of one label, or of one name.
  struct Candidate {
    const Label* label = nullptr;
    uint64_t count = 0, total = 0;
    RunTime latest_start{}, latest_end{};
    Tid latest_tid{};
    bool overlaps = false;
    bool is_in_flight = false;  // It is a task's among others, or is started with a payload.
  };
  struct TraceState {
    Sequence<Instance> instances;
    std::vector<Candidate> candidates;                // By the label's index.
    std::unordered_map<Tid, uint64_t> network_waits;  // How many each thread had.
    bool calls_mpi = false;
    Name chosen;
    std::vector<bool> is_request;  // By the label's index.
  };
  // Of the processes that chose one name.
  struct Found {
    bool is_service = false;
    uint64_t count = 0, total = 0;
    std::vector<Tape<Request>> tapes;
  };

  bool IsWhole(const Range& range) const;
  std::map<Name, Candidate> CandidatesByName() const;
  bool IsServed(Name name, const Candidate& candidate, Name largest) const;
  // The name, and whether the process is a service.
  std::pair<Name, bool> Choose() const;

  const std::string asked_name_;
  const Scope scope_;
  const RangeNames& names_;
  const TraceContext* context_ = nullptr;
  TraceState trace_;
  std::shared_ptr<SpillBuffer> store_ = std::make_shared<SpillBuffer>(Tape<Request>::kOwnMemory);
  std::map<Name, Found> found_;
  mutable std::optional<RequestSeries> series_;
};

}  // namespace gpuprof
