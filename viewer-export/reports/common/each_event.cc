// There may be more rows than memory holds, so they go through Sorters and are streamed.
#include "viewer-export/reports/common/each_event.h"

#include <memory>

#include "viewer-export/derive/range_starvation.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

constexpr size_t kEventsInMemory = 10'000;
constexpr uint64_t kNone = RowKey::kNone;

struct ListedEvent {
  Name sort_text;  // These two are empty in the order of time.
  int64_t sort_number = 0;
  CommonTime start;
  Rank rank;
  Pid pid;
  uint64_t order;  // Within its trace.
  Name domain, name, site, stack;
  uint64_t thread = kNone, step = kNone, device = kNone, stream = kNone;
  uint64_t duration = 0, self = 0, gpu = 0, idle = 0, depth = 0, queued = kNone;

  auto operator<=>(const ListedEvent&) const = default;
};

Cell CellOf(Name name) { return TextCell(name); }
Cell CellOf(uint64_t number) { return number == kNone ? Cell() : number; }
Cell CellOf(StrongType auto id) { return NumberCell(id); }

struct ListField {
  Column column;
  Cell (*of)(const ListedEvent&);
};

template <auto kMember>
ListField FieldOf(Column column) {
  return {column, [](const ListedEvent& event) { return CellOf(event.*kMember); }};
}

std::vector<ListField> FieldsOf(EventSort sort, const RowOptions& options) {
  using enum Unit;
  const bool are_kernels = sort == EventSort::kKernels;
  std::vector<ListField> fields;
  const auto add_if = [&](bool is_wanted, ListField field) {
    if (is_wanted) fields.push_back(field);
  };
  add_if(true, FieldOf<&ListedEvent::start>({"start_ns", kInstant}));
  add_if(options.by_step, FieldOf<&ListedEvent::step>({"step", kNumber}));
  add_if(true, FieldOf<&ListedEvent::rank>(kRankColumn.HiddenIfBlank()));
  add_if(true, FieldOf<&ListedEvent::pid>(kProcessColumn.Expendable(5)));
  add_if(true, FieldOf<&ListedEvent::thread>(Column{"thread", kNumber}.Expendable(4)));
  add_if(are_kernels, FieldOf<&ListedEvent::device>(kDeviceColumn.HiddenIfBlank()));
  add_if(are_kernels, FieldOf<&ListedEvent::stream>(Column{"stream", kNumber}.Expendable(2)));
  add_if(sort == EventSort::kRanges, FieldOf<&ListedEvent::domain>({"domain", kText}));
  add_if(true, FieldOf<&ListedEvent::name>({"name", are_kernels ? kCode : kText}));
  add_if(true, FieldOf<&ListedEvent::duration>({"duration_ns", kNanoseconds}));
  add_if(true, FieldOf<&ListedEvent::self>(Column{"self_ns", kNanoseconds}.Hidden(are_kernels)));
  add_if(are_kernels,
         FieldOf<&ListedEvent::queued>(Column{"queued_ns", kNanoseconds}.Expendable(1)));
  add_if(!are_kernels, FieldOf<&ListedEvent::gpu>(Column{"gpu_ns", kNanoseconds}.HiddenIfBlank()));
  add_if(true, FieldOf<&ListedEvent::depth>({"depth", kNumber}));
  add_if(true, FieldOf<&ListedEvent::idle>({"idle_ns", kNanoseconds}));
  add_if(sort != EventSort::kRanges,
         FieldOf<&ListedEvent::site>(Column{"site", kSite}.Expendable(options.by_site ? 0 : 3)));
  add_if(options.stack_depth != 0, FieldOf<&ListedEvent::stack>({"stack", kCode}));
  return fields;
}

// The events of all traces, and their table.
class EventList : public Report {
 public:
  EventList(Facts& facts, const RowOptions& options, EventSort sort)
      : fields_(FieldsOf(sort, options)),
        sites_(facts.Get<Sites>(options.stack_depth)),
        grouping_(facts.Get<Grouping>(RowOptions{.by_step = options.by_step})) {
    facts.Need({.clocks = true});
  }

  void Begin(const TraceContext& context) override {
    context_ = &context;
    order_ = 0;
  }

  void Merge(Fact& other) override {
    auto& theirs = static_cast<EventList&>(other);
    if (count_ < theirs.count_) std::swap(events_, theirs.events_);  // Copies the fewer.
    theirs.events_.Drain([&](const ListedEvent& event) { events_.Add(event); });
    count_ += std::exchange(theirs.count_, 0);
  }

  void Serialise(Archive& archive) override {
    archive(count_);
    if (!archive.IsReading()) return events_.Drain([&](ListedEvent event) { archive(event); });
    for (size_t i = 0; i < count_; ++i) {
      ListedEvent event{};
      archive(event);
      events_.Add(event);
    }
  }

  Table Tabulate(const TableOptions& options) override {
    Table table;
    for (const ListField& field : fields_) table.columns.push_back(field.column);
    if (!by_time_) {
      by_time_ = std::make_shared<Sorter<ListedEvent>>(std::move(events_));
      by_time_->Sort();
    }
    const auto column = table.FindColumn(options.sort_column);
    if (column) table.Show(*column);
    const std::shared_ptr<const Sorter<ListedEvent>> events = column ? SortedBy(*column) : by_time_;
    const size_t shown = std::min(count_, options.limit);
    table.omitted_rows = count_ - shown;
    // The table may outlive the report, so it keeps what it reads alive.
    const auto reader = std::make_shared<Sorter<ListedEvent>::Reader>(*events);
    table.next_row = [events, reader, fields = fields_, left = shown](Row& row) mutable {
      if (left == 0) return false;
      --left;
      row.clear();
      for (const ListField& field : fields) row.push_back(field.of(*reader->Front()));
      reader->Pop();
      return true;
    };
    for (Row row; table.rows.size() < kEventsInMemory && table.next_row(row);) {
      table.rows.push_back(row);
    }
    if (table.rows.size() == shown) table.next_row = nullptr;
    return table;
  }

 protected:
  // It counts for the step in which it was `called_at`.
  ListedEvent Describe(RunTime start, RunTime called_at, const Subject& subject) {
    const Trace& trace = context_->trace;
    const Place& place = sites_.Of(subject);
    return {.start = trace.clock.ToCommon(start),
            .rank = trace.process.rank,
            .pid = trace.process.pid,
            .order = order_++,
            .site = place.site.has_stack ? place.site.text : Name(),
            .stack = place.stack,
            .thread = subject.tid ? Raw(*subject.tid) : kNone,
            .step = grouping_.StepAt(called_at)};
  }
  void Add(const ListedEvent& event) {
    events_.Add(event);
    ++count_;
  }
  const TraceContext& Context() const { return *context_; }

 private:
  // Numbers from large to small and text from A to Z, as in every table.
  std::shared_ptr<Sorter<ListedEvent>> SortedBy(size_t column) const {
    auto keyed = std::make_shared<Sorter<ListedEvent>>();
    by_time_->ForEach([&](ListedEvent event) {
      const Cell cell = fields_[column].of(event);
      event.sort_number = INT64_MAX;
      if (const auto* text = std::get_if<Name>(&cell)) event.sort_text = *text;
      if (const auto* time = std::get_if<int64_t>(&cell)) event.sort_number = -*time;
      if (const auto* number = std::get_if<uint64_t>(&cell)) event.sort_number = 0 - *number;
      keyed->Add(event);
    });
    keyed->Sort();
    return keyed;
  }

  std::vector<ListField> fields_;
  Sites& sites_;
  const Grouping& grouping_;
  const TraceContext* context_ = nullptr;
  uint64_t order_ = 0;
  Sorter<ListedEvent> events_;
  std::shared_ptr<Sorter<ListedEvent>> by_time_;  // The same, from the first table on.
  size_t count_ = 0;
};

class KernelList final : public EventList {
 public:
  KernelList(Facts& facts, const RowOptions& options)
      : EventList(facts, options, EventSort::kKernels),
        gaps_(facts.Get<GpuGaps>(GpuScope::OfRows({}))),
        queue_(facts.Get<LaunchQueue>()) {}

  void Begin(const TraceContext& context) override {
    EventList::Begin(context);
    queue_.Demand();
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.kind != format::Kind::kKernel) return;
    ListedEvent kernel =
        Describe(operation.start, launch != nullptr ? launch->Start() : operation.start,
                 Subject::Of(operation, launch));
    kernel.name = names_.Of(operation);
    kernel.device = Raw(operation.label->device);
    kernel.stream = Raw(operation.label->StreamOrDefault());
    kernel.duration = kernel.self = operation.end - operation.start;
    if (launch != nullptr) kernel.queued = std::max<int64_t>(0, operation.start - launch->Start());
    if (const GpuGap& gap = gaps_.OfLatest().gap;
        gap.start != RunTime::kEarliest && gap.start < gap.in_doubt_from) {
      kernel.idle = Context().captures->RecordedBetween(gap.start, gap.in_doubt_from);
    }
    kernels_.Add({operation.start, kernel});
  }

  void End() override {
    LaunchQueue::Gauge depth(queue_);
    kernels_.Drain([&](Started started) {
      started.kernel.depth = depth.At(started.time);
      Add(started.kernel);
    });
    names_ = {};
  }

 private:
  struct Started {
    RunTime time;
    ListedEvent kernel;

    bool operator<(const Started& other) const { return time < other.time; }
  };

  const GpuGaps& gaps_;
  LaunchQueue& queue_;
  OperationNames names_;
  Sorter<Started> kernels_;
};

class RangeList final : public EventList {
 public:
  RangeList(Facts& facts, const RowOptions& options, EventSort sort)
      : EventList(facts, options, sort),
        are_operators_(sort == EventSort::kOperators),
        raw_names_(options.raw_names),
        work_(facts),
        starvation_(facts) {}

  void Begin(const TraceContext& context) override {
    EventList::Begin(context);
    starvation_.Begin(context);
  }

  void OnRange(const Range& range) override {
    if (!are_operators_) Take(range, {.tid = range.tid});
  }

  void OnOperator(const TorchOperator& op) override {
    if (are_operators_) return Take(op.range, {.tid = op.range.tid, .sampled_stack = op.stack});
    if (const auto block = op.AsRange()) OnRange(*block);
  }

  // Each sweep has an order of its own, so what they find is sorted back into that of the ranges.
  void End() override {
    Sorter<Found> findings;
    work_.Finish([&](uint64_t order, const GpuWork& work) { findings.Add({order, work.time}); });
    starvation_.Finish(
        [&](uint64_t order, const Starvation& part) { findings.Add({order, 0, part}); });
    findings.Sort();
    ranges_.Drain([&](ListedEvent range) {
      for (; const Found* found = findings.Front(); findings.Pop()) {
        if (found->order != range.order) break;
        range.gpu += found->gpu;
        range.idle += found->starvation.idle;
        range.depth += found->starvation.queued;
      }
      Add(range);
    });
  }

 private:
  struct Found {
    uint64_t order, gpu;
    Starvation starvation{};

    bool operator<(const Found& other) const { return order < other.order; }
  };
  struct ByOrder {
    bool operator()(const ListedEvent& a, const ListedEvent& b) const { return a.order < b.order; }
  };

  void Take(const Range& range, const Subject& subject) {
    ListedEvent event = Describe(range.start, range.start, subject);
    const Label& label = *range.annotation.label;
    event.domain = label.domain;
    event.name = raw_names_ ? Name(range.annotation.RawName()) : label.name;
    event.duration = range.Duration();
    event.self = range.self;
    ranges_.Add(event);
    work_.Add(range, event.order);
    starvation_.Add(range, event.order);
  }

  bool are_operators_, raw_names_;
  RangeWork<uint64_t> work_;
  RangeStarvation<uint64_t> starvation_;
  Sorter<ListedEvent, ByOrder> ranges_;
};

}  // namespace

Report& ListEach(EventSort sort, Facts& facts, const RowOptions& options) {
  if (sort == EventSort::kKernels) return facts.Get<KernelList>(options);
  return facts.Get<RangeList>(options, sort);
}

}  // namespace gpuprof
