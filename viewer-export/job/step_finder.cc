#include "viewer-export/job/step_finder.h"

#include <array>
#include <cctype>
#include <unordered_map>

#include "viewer-export/base/counters.h"
#include "viewer-export/base/recent.h"
#include "viewer-export/model/thread_state.h"

namespace gpuprof {
namespace {

using ItemKind = Recurrence::Kind;

// As `nvtx` or `tree` shows it, or without its counter and all that follows.
bool HasStepName(const Label& label, std::string_view wanted) {
  if (!label.domain.Empty() && wanted.starts_with(std::string(label.domain.View()) + ':')) {
    wanted.remove_prefix(label.domain.View().size() + 1);
  }
  const std::string_view name = label.name.View();
  if (name == wanted) return true;
  if (name.starts_with(wanted) && !wanted.empty() &&
      std::isdigit(static_cast<unsigned char>(wanted.back())) == 0) {
    const size_t next = name.find_first_not_of(" #_-:=/([", wanted.size());
    if (next != name.npos && std::isdigit(static_cast<unsigned char>(name[next])) != 0) return true;
  }
  return WithoutCounter(label.name).View() == wanted || WithoutNumbers(label.name).View() == wanted;
}

}  // namespace

// The items of one thread, which it goes through twice.
class StepFinder::Thread {
 public:
  using Reader = Sorter<Item>::Reader;

  Thread(const StepFinder& finder, Tid tid)
      : finder_(finder), captures_(*finder.context_->captures), tid_(tid) {}

  std::optional<StepMarker> Count(Reader& items) {
    const RunTime first = items.Front()->start;
    RunTime last = first;
    uint64_t index = 0;
    ForEach(items, [&](const Item& item, size_t id) {
      last = item.end;
      if (id == kUncounted) return void(++index);
      Recurrence& like = all_[id];
      like.Add(index++, item.start, item.end,
               like.count == 0 ? 0 : captures_.RecordedBetween(like.last_end, item.end));
    });
    if (finder_.step_name_.empty()) {
      return ChooseStepMarker(all_, index, captures_.RecordedBetween(first, last));
    }
    return StepMarker{StepEvidence::kChosenByUser, 0, 0, all_[0].last_end};
  }

  FoundSteps Divide(Reader& items, const StepMarker& marker) {
    const bool is_pattern = marker.evidence == StepEvidence::kPattern;
    FoundSteps found{marker.evidence, is_pattern ? Name() : all_[marker.opener].name,
                     &finder_.context_->trace, tid_};
    if (all_[marker.anchor].count > kMostSteps) return found;
    std::vector<StepSpan>& spans = found.spans.on_host;
    spans = is_pattern ? FollowPattern(items, marker) : FollowRanges(items, marker);
    for (size_t i = 0; i < spans.size(); ++i) {
      StepSpan& span = spans[i];
      if (i + 1 < spans.size()) span.end = spans[i + 1].start;
      span.end = std::clamp(span.end, span.start, captures_.EndAround(span.start));
    }
    return found;
  }

 private:
  static constexpr size_t kMostRecurrences = 1 << 16, kUncounted = SIZE_MAX;

  struct Key {
    Name name, detail;
    StackId stack;

    bool operator==(const Key&) const = default;
    struct Hash {
      size_t operator()(const Key& key) const {
        return (key.name.Id() * 1'000'003 + key.detail.Id()) * 1'000'003 + Raw(key.stack);
      }
    };
  };

  size_t IdOf(const Item& item) {
    return recent_.Get(item.label->index * 17 + Raw(item.stack), {item.label, item.stack},
                       [&] { return FindId(item); });
  }

  size_t FindId(const Item& item) {
    const Label& label = *item.label;
    const Key key = !finder_.step_name_.empty()
                        ? Key{Name(finder_.step_name_)}
                        : Key{IsProfilerStep(label.name) ? WithoutNumbers(label.name)
                                                         : finder_.families_.Of(label.name),
                              label.kernel.Empty() ? label.domain : label.kernel, item.stack};
    auto found = ids_.find(key);
    if (found == ids_.end()) {
      if (all_.size() == kMostRecurrences) return kUncounted;
      found = ids_.emplace(key, all_.size()).first;
      all_.push_back({key.name, item.kind});
    }
    return found->second;
  }

  void ForEach(Reader& items, const auto& visit) {
    for (; items.Front() != nullptr && items.Front()->tid <= tid_; items.Pop()) {
      if (items.Front()->tid == tid_) visit(*items.Front(), IdOf(*items.Front()));
    }
  }

  // Of ranges that are inside each other, the outermost counts.
  std::vector<StepSpan> FollowRanges(Reader& items, const StepMarker& marker) {
    std::vector<StepSpan> spans;
    ForEach(items, [&](const Item& item, size_t id) {
      if (id != marker.opener) return;
      while (!spans.empty() && spans.back().start >= item.start) spans.pop_back();
      spans.push_back({item.start, marker.last_end});
    });
    // Nothing says where the step after the last mark ends.
    if (all_[marker.opener].kind == ItemKind::kMark) spans.pop_back();
    return spans;
  }

  // A step begins where the event before its first one ends. So the computation that leads up to a
  // call is in the step of that call.
  std::vector<StepSpan> FollowPattern(Reader& items, const StepMarker& marker) {
    const uint64_t steps = all_[marker.anchor].count;
    std::vector<StepSpan> spans;
    std::array<std::vector<StepSpan>, 2>
        leads;  // In the first two steps, the time up to each opener.
    RunTime previous_end = RunTime::kEarliest;
    uint64_t anchors = 0, since_anchor = 0, usual_tail = 0;
    uint64_t opened_after = 0;  // So many anchors.
    ForEach(items, [&](const Item& item, size_t id) {
      if (id == marker.opener && anchors < steps) {
        const auto capture = captures_.From(item.start);
        RunTime start = std::min(previous_end, item.start);
        if (!capture.empty()) start = std::clamp(capture[0].begin, start, item.start);
        if (anchors < leads.size() && leads[anchors].size() < kMostRecurrences) {
          leads[anchors].push_back({start, item.start});
        }
        if (spans.empty() || anchors != opened_after) {
          spans.push_back({spans.empty() ? start : std::max(start, spans.back().start), item.end});
          usual_tail = since_anchor;
          opened_after = anchors;
        }
      }
      previous_end = item.end;
      anchors += id == marker.anchor;
      since_anchor = id == marker.anchor ? 0 : since_anchor + 1;
      // The last step has as many events after its anchor as the one before, if the loop has them.
      const bool is_of_loop = id != kUncounted && all_[id].count + 1 >= steps;
      if (!spans.empty() && since_anchor <= usual_tail && is_of_loop) spans.back().end = item.end;
    });
    if (!spans.empty()) LeaveOutStartUp(leads[0], leads[1], spans);
    return spans;
  }

  // Start-up may make the opener's call too, and computes before it. The first step gets no more of
  // either than the second has.
  void LeaveOutStartUp(std::span<const StepSpan> first, std::span<const StepSpan> second,
                       std::span<StepSpan> spans) const {
    const Trace& trace = finder_.context_->trace;
    RunTime start = std::max(spans[0].start, trace.clock.ToRun(trace.process.started_at));
    if (!first.empty() && !second.empty()) {
      const StepSpan& lead = first[first.size() - std::min(first.size(), second.size())];
      start = std::max({start, lead.start, lead.end - (second[0].end - second[0].start)});
    }
    spans[0].start = std::min(start, spans.size() > 1 ? spans[1].start : spans[0].end);
  }

  const StepFinder& finder_;
  const Captures& captures_;
  Tid tid_;
  std::vector<Recurrence> all_;  // In the order of their first items.
  std::unordered_map<Key, size_t, Key::Hash> ids_;
  Recent<std::pair<const Label*, StackId>, size_t> recent_;
};

// PyTorch's autograd thread has a pattern too, but the main thread's holds it.
void FoundSteps::Merge(FoundSteps other) {
  const auto merit = [](const FoundSteps& steps) {
    const Process& process = steps.trace->process;
    const bool is_pattern = steps.evidence == StepEvidence::kPattern;
    return std::tuple(steps.evidence, is_pattern && steps.tid == MainThreadOf(process.pid),
                      steps.spans.on_host.back().end - steps.spans.on_host.front().start, steps.tid,
                      process.started_at);
  };
  if (!other.spans.on_host.empty() && (spans.on_host.empty() || merit(other) > merit(*this)))
    *this = std::move(other);
}

[[gnu::always_inline]] inline void StepFinder::Add(Item item) {
  if (step_name_.empty()) return items_.Add(item);
  const Label& label = *item.label;
  if (label.index >= is_chosen_.size()) is_chosen_.resize(label.index + 1);
  std::optional<bool>& is_chosen = is_chosen_[label.index];
  if (!is_chosen) is_chosen = HasStepName(label, step_name_);
  if (*is_chosen) items_.Add(item);
}

// A range around the whole program has a part in each capture, and those are no steps.
bool StepFinder::IsWhole(const Range& range) const {
  const auto capture = context_->captures->From(range.start);
  return !range.open && range.start == range.first.time &&
         (capture.empty() || capture[0].begin != range.start);
}

// Ranges that PyTorch's operators or the calls of NCCL or Gloo make are a pattern, and no
// annotation.
void StepFinder::OnRange(const Range& range) {
  if (!IsWhole(range)) return;
  const Annotation& annotation = range.annotation;
  const Label& label = *annotation.label;
  const std::string_view name = label.name.View();
  const bool is_call = annotation.Has(format::Field::kOpId) ||
                       annotation.Has(format::Field::kSeq) || label.domain.View() == "NCCL" ||
                       name.starts_with("nccl:") || name.starts_with("gloo:");
  families_.Add(annotation, range.tid);
  Add({range.start, range.end, &label, range.tid, StackId::kNone,
       is_call ? ItemKind::kOther : ItemKind::kRange});
}

void StepFinder::OnOperator(const TorchOperator& op) {
  const Range& range = op.range;
  const Label* label = range.annotation.label;
  if (IsUsersBlock(*label)) return OnRange(range);
  if (range.nests) Add({range.start, range.end, label, range.tid, op.stack, ItemKind::kOther});
}

void StepFinder::OnMark(const Mark& mark) {
  families_.Add(mark.annotation, mark.tid);
  Add({mark.time, mark.time, mark.annotation.label, mark.tid, StackId::kNone, ItemKind::kMark});
}

// Calls that only ask for state come as often as timing has it.
void StepFinder::OnCall(const Call& call) {
  const Label& label = *call.label;
  const bool is_mpi = label.api == format::Api::kMpi;
  if (call.open || label.captured || (!is_mpi && label.role == format::Role::kOther)) return;
  const bool blocks = is_mpi || label.role == format::Role::kWait;
  Add({call.Start(), call.end, &label, call.tid, call.stack,
       blocks && StateOfCall(label) != State::kNone ? ItemKind::kBlockingCall : ItemKind::kOther});
}

// For NCCL, the times are those of a kernel.
void StepFinder::OnCommunication(const Communication& communication) {
  if (communication.call.label->api == format::Api::kMpi) OnCall(communication.call);
}

void StepFinder::OnOperation(const Operation& operation, const Call* launch) {
  if (launch == nullptr) return;
  pace_.Add(launch->Start(), operation.end);
  // In other tools' files, only the kernel says what a launch was for.
  if (!context_->trace.process.IsImported() || !step_name_.empty()) return;
  if (operation.kind != format::Kind::kKernel || launch->label->role != format::Role::kLaunch)
    return;
  Add({launch->Start(), launch->end, operation.label, launch->tid, launch->stack,
       ItemKind::kOther});
}

void StepFinder::End() {
  families_.Finish(/*least_names=*/2);
  items_.Sort();
  Thread::Reader counting = items_.Read(), dividing = items_.Read();
  found_ = {};
  while (counting.Front() != nullptr) {
    Thread thread(*this, counting.Front()->tid);
    if (const auto marker = thread.Count(counting)) found_.Merge(thread.Divide(dividing, *marker));
  }
  std::exchange(pace_, {}).Retime(found_.spans);
  items_.Clear();
  families_ = {};
  is_chosen_ = {};
}

}  // namespace gpuprof
