// A late rank's extra time is found by comparing what it did on its way to the calls that it was
// late for with what the ranks that waited there did on theirs.
#include <deque>
#include <map>

#include "viewer-export/analysis/activity_grouping.h"
#include "viewer-export/analysis/rank_waits.h"
#include "viewer-export/read/operation_names.h"

namespace gpuprof {
namespace {

// A place must explain this much of a rank's lateness to be named.
constexpr double kLeastShare = 0.25;

// How some threads spent the time leading up to some calls.
struct Approaches {
  uint64_t count = 0;
  std::unordered_map<RowKey, uint64_t, RowKey::Hash> times;
  std::map<uint32_t, uint64_t> setbacks;  // Earlier waits for third ranks, by those.

  uint64_t TotalSetback() const {
    uint64_t total = 0;
    for (const auto& [rank, time] : setbacks) total += time;
    return total;
  }
  void Merge(const Approaches& other) {
    for (const auto& [rank, time] : other.setbacks) setbacks[rank] += time;
    count += other.count;
    for (const auto& [place, time] : other.times) times[place] += time;
  }
};

struct Rank {
  bool is_read = false;  // Or else it is only known from the waits of others.
  Name host;
  std::optional<int64_t> clock_offset;
  uint64_t clock_error = 0;
  uint64_t cpu = 0, gpu = 0, communication = 0, wait = 0, caused_wait = 0;
  Approaches late, early;     // Its own, and those of the ranks that waited for it.
  uint64_t notable_wait = 0;  // That of `early`.

  void Merge(const Rank& other) {
    if (other.is_read && (!is_read || other.host < host)) {
      is_read = true;
      host = other.host;
      clock_offset = other.clock_offset;
      clock_error = other.clock_error;
    }
    cpu += other.cpu;
    gpu += other.gpu;
    communication += other.communication;
    wait += other.wait;
    caused_wait += other.caused_wait;
    notable_wait += other.notable_wait;
    late.Merge(other.late);
    early.Merge(other.early);
  }

  // The share of its lateness that comes from having waited longer than those that it was late for.
  double InheritedShare() const {
    if (late.count == 0 || notable_wait == 0) return 0;
    const double extra =
        1.0 * late.TotalSetback() * early.count / late.count - early.TotalSetback();
    return std::clamp(extra / notable_wait, 0.0, 1.0);
  }

  // The place where it spent the most time beyond the mean of those that waited, and that time.
  std::optional<std::pair<RowKey, uint64_t>> LargestExtra() const {
    if (early.count == 0) return std::nullopt;
    const double scale = 1.0 * late.count / early.count;
    std::optional<std::pair<RowKey, uint64_t>> largest;
    for (const auto& [place, time] : late.times) {
      const auto theirs = early.times.find(place);
      const double extra = time - (theirs == early.times.end() ? 0 : theirs->second * scale);
      if (extra < std::max(1.0, kLeastShare * notable_wait * scale)) continue;
      const auto whole = static_cast<uint64_t>(std::min(extra, 0x1p62));
      if (!largest || std::tie(whole, place.own, place.site, place.stack) >
                          std::tie(largest->second, largest->first.own, largest->first.site,
                                   largest->first.stack)) {
        largest = {place, whole};
      }
    }
    return largest;
  }
};

// Hands the waiting that each rank caused on to the ranks that made it late, and so forth.
std::map<uint32_t, uint64_t> RootWaits(const std::map<uint32_t, Rank>& ranks) {
  constexpr int kMostHops = 1024;  // Blame can go round in a circle.
  std::map<uint32_t, uint64_t> kept, moving;
  for (const auto& [number, rank] : ranks) moving[number] = rank.caused_wait;
  for (int hop = 0; !moving.empty(); ++hop) {
    for (const auto& [number, time] : std::exchange(moving, {})) {
      const Rank& rank = ranks.at(number);
      const double share = hop < kMostHops ? rank.InheritedShare() : 0;
      const uint64_t total = rank.late.TotalSetback();
      uint64_t left = time;
      for (const auto& [earlier, setback] : rank.late.setbacks) {
        const auto part = static_cast<uint64_t>(std::min(share * setback / total * time, 0x1p62));
        if (part == 0) continue;
        moving[earlier] += std::min(part, left);
        left -= std::min(part, left);
      }
      kept[number] += left;
    }
  }
  return kept;
}

// A thread's latest waits of some length.
class RecentWaits {
 public:
  void Add(uint64_t order, uint32_t rank, uint64_t time) {
    if (waits_.size() == kMost) waits_.pop_front();
    waits_.push_back({order, time, rank});
  }
  void AddTo(Approaches& approaches, uint64_t after, std::optional<uint32_t> except) const {
    for (auto wait = waits_.rbegin(); wait != waits_.rend() && wait->order > after; ++wait) {
      if (wait->rank != except) approaches.setbacks[wait->rank] += wait->time;
    }
  }

 private:
  static constexpr size_t kMost = 256;
  struct Wait {
    uint64_t order, time;
    uint32_t rank;
  };
  std::deque<Wait> waits_;
};

struct Question {
  int64_t start, end;
  uint32_t tid;
  Approaches* answers;
  const Label* call;
  StackId call_stack;

  bool operator<(const Question& other) const {
    return std::tie(tid, start) < std::tie(other.tid, other.start);
  }
};

class RanksReport : public Report {
 public:
  explicit RanksReport(const ReportOptions& options)
      : with_stack_(options.stack_depth != 0),
        places_({.by_site = true, .stack_depth = options.stack_depth}, {}) {}

  void Begin(const TraceContext& trace) override {
    places_.Begin(trace);
    const TraceFile& file = trace.file;
    Rank read{.is_read = true, .host = Name(file.process.host)};
    if (file.clock) {
      read.clock_offset = file.clock->offset;
      read.clock_error = file.clock->error;
    }
    own_ = &ranks_[file.process.rank];
    own_->Merge(read);
    waits_ = {trace, [this](const Encounter& encounter) { Charge(encounter); }};
    meets_others_ = file.matched && trace.HasTransfers();
  }

  void OnRange(const Range& range) override { Keep(range); }
  void OnOperator(const TorchOperator& op) override { Keep(op.range); }
  void OnCall(const Call& call) override { Keep(call); }
  void OnWait(const Call& wait) override { Keep(wait); }
  void OnSample(const Sample& sample) override {
    own_->cpu += sample.sampled + sample.unsampled;
    Keep(sample);
  }
  void OnPolls(const Polls& polls) override { own_->communication += polls.total; }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    waits_.Add(communication);
    if (call.label->api != format::Api::kMpi) return;  // NCCL's time is that of its kernels.
    own_->communication += call.end - call.Start();
    Keep(call);
  }

  void OnOperation(const Operation& operation, const Call* /*launch*/) override {
    own_->gpu += operation.end - operation.start;
    if (IsCommunication(operation)) own_->communication += operation.end - operation.start;
  }

  void End() override {
    waits_.Finish();
    threads_.clear();
    host_.Explain(questions_, [&](const Question& question, const Activity& activity) {
      const Call next{.label = question.call, .tid = question.tid, .stack = question.call_stack};
      question.answers->times[places_.KeyOfActivity({}, activity, next)] +=
          activity.end - activity.start;
    });
  }

  void Merge(Report& other) override {
    for (const auto& [number, rank] : std::exchange(static_cast<RanksReport&>(other).ranks_, {})) {
      ranks_[number].Merge(rank);
    }
  }

  void Carry(Archive& archive) override { archive(ranks_); }

  Table Finish() override {
    Table table{.columns = {{"rank", Unit::kNumber},
                            {"cpu_ns", Unit::kNanoseconds, 3},
                            {"gpu_ns", Unit::kNanoseconds, 3, true},
                            {"comm_ns", Unit::kNanoseconds, 2, true},
                            {"wait_ns", Unit::kNanoseconds, 0, true},
                            {"caused_wait_ns", Unit::kNanoseconds, 1, true},
                            {"clock_offset_ns", Unit::kNanoseconds, 5, true},
                            {"clock_error_ns", Unit::kNanoseconds, 4, true},
                            {"root_wait_ns", Unit::kNanoseconds, 0, true},
                            {"host", Unit::kText, 6},
                            {"extra_ns", Unit::kNanoseconds, 1},
                            {"name", Unit::kText, 2},
                            {"site", Unit::kCode}}};
    if (with_stack_) table.columns.push_back({"stack", Unit::kCode});
    const std::map<uint32_t, uint64_t> root_waits = RootWaits(ranks_);
    for (const auto& [number, rank] : std::exchange(ranks_, {})) {
      table.rows.push_back(RowOf(number, rank, root_waits.at(number)));
      table.rows.back().resize(table.columns.size());
    }
    table.says_little = table.rows.size() < 2;
    return table;
  }

 private:
  template <typename Event>
  void Keep(const Event& event) {
    if (meets_others_) host_.Add(event);
  }

  void Charge(const Encounter& encounter) {
    const Call& call = encounter.call;
    const auto ask = [&](Approaches& answers, int64_t start) {
      if (start >= encounter.called_at) return;
      questions_.Add({start, encounter.called_at, call.tid, &answers, call.label, call.stack});
    };
    Thread& thread = threads_[{call.tid, call.label->api}];
    if (encounter.awaited_rank) {
      Rank& awaited = ranks_[*encounter.awaited_rank];
      own_->wait += encounter.wait;
      awaited.caused_wait += encounter.wait;
      if (encounter.is_notable && encounter.free_since) {
        ++awaited.early.count;
        awaited.notable_wait += encounter.wait;
        ask(awaited.early, *encounter.free_since);
        thread.waits.AddTo(awaited.early, encounter.in_step_with_awaited, encounter.awaited_rank);
      }
    }
    if (encounter.is_late && encounter.free_since) {
      // Sends in a row share one approach.
      if (thread.late_until <= *encounter.free_since) {
        ++own_->late.count;
        thread.waits.AddTo(own_->late, encounter.in_step_with_waiting, encounter.waiting_rank);
      }
      ask(own_->late, std::max(thread.late_until, *encounter.free_since));
      thread.late_until = encounter.called_at;
    }
    if (encounter.awaited_rank && encounter.is_notable && encounter.wait != 0) {
      thread.waits.Add(encounter.order, *encounter.awaited_rank, encounter.wait);
    }
  }

  static Row RowOf(uint64_t number, const Rank& rank, uint64_t root_wait) {
    if (!rank.is_read) return {number, {}, {}, {}, {}, rank.caused_wait, {}, {}, root_wait};
    Row row{number,
            rank.cpu,
            rank.gpu,
            rank.communication,
            rank.wait,
            rank.caused_wait,
            rank.clock_offset.value_or(0),
            rank.clock_offset ? Cell(rank.clock_error) : Cell(),
            root_wait,
            rank.host};
    if (const auto extra = rank.LargestExtra()) {
      const auto& [place, time] = *extra;
      const Name name = place.own[1];
      row.insert(row.end(), {time, name.Empty() ? Cell() : name, place.site, place.stack});
    }
    return row;
  }

  bool with_stack_;
  ActivityGrouping places_;
  std::map<uint32_t, Rank> ranks_;

  // Of the trace being read.
  Rank* own_ = nullptr;
  bool meets_others_ = false;
  RankWaits::Subscription waits_;
  Sorter<Question> questions_;
  struct Thread {
    int64_t late_until = INT64_MIN;
    RecentWaits waits;
  };
  std::map<std::pair<uint32_t, format::Api>, Thread> threads_;
  HostActivity host_;
};

}  // namespace

std::unique_ptr<Report> MakeRanksReport(const ReportOptions& options) {
  return std::make_unique<RanksReport>(options);
}

}  // namespace gpuprof
