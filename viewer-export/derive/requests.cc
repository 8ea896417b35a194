#include "viewer-export/derive/requests.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "viewer-export/base/error.h"
#include "viewer-export/job/step_rules.h"

namespace gpuprof {
namespace {

constexpr uint64_t kLeastRequests = 10;
// A range with less than this part of the largest one's time is not what the program is about.
constexpr uint64_t kLeastShare = 4;
constexpr Tid kAcceptor{};  // Stands for whichever thread accepts connections.

bool HasWord(Name name, std::initializer_list<std::string_view> wanted) {
  std::string word;
  char previous = 0;
  for (const char letter : std::string(name.View()) + ' ') {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_letter = std::isalpha(byte) != 0;
    if (!is_letter || (std::isupper(byte) != 0 && previous >= 'a' && previous <= 'z')) {
      if (std::ranges::count(wanted, std::exchange(word, {})) != 0) return true;
    }
    if (is_letter) word += static_cast<char>(std::tolower(byte));
    previous = letter;
  }
  return false;
}

bool NamesRequest(Name name) {
  return HasWord(name, {"request", "req", "rpc", "http"}) || name.View().starts_with("GET /") ||
         name.View().starts_with("POST /");
}

bool NamesStep(Name name) { return HasWord(name, {"step", "iter", "iteration", "epoch"}); }

}  // namespace

std::vector<int64_t> ExactQuantiles(
    uint64_t count, std::initializer_list<double> fractions,
    const std::function<void(const std::function<void(int64_t)>&)>& sorted) {
  std::vector<int64_t> quantiles(fractions.size());
  uint64_t index = 0;
  sorted([&](int64_t value) {
    auto quantile = quantiles.begin();
    for (const double fraction : fractions) {
      const double position = fraction * (count - 1);
      const auto below = static_cast<uint64_t>(position);
      if (index == below) *quantile = value;
      if (index == below + 1) *quantile += std::llround((value - *quantile) * (position - below));
      ++quantile;
    }
    ++index;
  });
  return quantiles;
}

Requests::Requests(Facts& facts, Scope scope)
    : asked_name_(facts.Need({.clocks = true}).request_name),
      scope_(scope),
      names_(facts.Get<RangeNames>()) {}

bool Requests::IsWhole(const Range& range) const {
  if (range.open || range.start != range.first.time || range.end != range.last.time) return false;
  if (context_->captures->IsAllTheTime()) return true;
  const auto spans = context_->captures->Overlapping(range.start, range.end);
  return spans.size() == 1 && range.start > spans[0].begin && range.end < spans[0].end;
}

void Requests::OnRange(const Range& range) {
  const Annotation& annotation = range.annotation;
  const Label& label = *annotation.label;
  // PyTorch's operators and NCCL's calls come as ranges too.
  const bool is_call = range.transfer != nullptr || (annotation.Has(format::Field::kOpId) &&
                                                     label.name.View().starts_with("aten::"));
  if (is_call || !IsWhole(range)) return;
  const Tid end_tid = range.end_tid != Tid{} ? range.end_tid : range.tid;
  const Payload payload = annotation.TypedPayload();
  trace_.instances.Add({range.start, range.end, &label, payload, range.tid, end_tid,
                        annotation.task, range.parent_task, range.nests});
  if (label.index >= trace_.candidates.size()) trace_.candidates.resize(label.index + 1);
  Candidate& candidate = trace_.candidates[label.index];
  candidate.label = &label;
  candidate.overlaps |= range.start < candidate.latest_end && range.end > candidate.latest_start;
  candidate.is_in_flight |= range.is_concurrent || (!range.nests && payload.IsKnown());
  ++candidate.count;
  candidate.total += range.Duration();
  candidate.latest_start = range.start;
  candidate.latest_end = range.end;
  candidate.latest_tid = range.tid;
}

void Requests::OnWait(const Wait& wait) {
  const std::string_view call = wait.label->name.View();
  if (call.starts_with("accept")) ++trace_.network_waits[kAcceptor];
  if (call.starts_with("epoll")) ++trace_.network_waits[wait.tid];
}

std::map<Name, Requests::Candidate> Requests::CandidatesByName() const {
  std::map<Name, Candidate> by_name;
  for (const Candidate& part : trace_.candidates) {
    if (part.count == 0) continue;
    const auto [found, is_new] = by_name.try_emplace(names_.Of(part.label->name), part);
    if (is_new) continue;
    Candidate& all = found->second;
    all.overlaps |=
        part.overlaps || (part.latest_start < all.latest_end && part.latest_end > all.latest_start);
    all.is_in_flight |= part.is_in_flight;
    all.count += part.count;
    all.total += part.total;
    all.latest_start = part.latest_start;
    all.latest_end = part.latest_end;
  }
  return by_name;
}

// A loop that runs as fast as it can is not served: it waits for nobody's requests.
bool Requests::IsServed(Name name, const Candidate& candidate, Name largest) const {
  if (trace_.calls_mpi) return false;
  if (NamesRequest(name)) return candidate.overlaps || !NamesStep(largest) || name == largest;
  if (NamesStep(name) || name != largest) return false;
  if (candidate.overlaps && candidate.is_in_flight) return true;
  const auto listens = [&](Tid tid) {
    const auto waits = trace_.network_waits.find(tid);
    return waits != trace_.network_waits.end() && waits->second >= candidate.count / 4;
  };
  // A client has an event loop too.
  const bool has_ids = candidate.label->payload_type != format::PayloadType::kNone;
  return listens(kAcceptor) ||
         ((candidate.overlaps || has_ids) &&
          (listens(candidate.latest_tid) || listens(MainThreadOf(context_->trace.process.pid))));
}

std::pair<Name, bool> Requests::Choose() const {
  std::map<Name, Candidate> candidates = CandidatesByName();
  if (!asked_name_.empty()) {
    const Name name = names_.Of(Name(asked_name_));
    return {candidates.contains(name) ? name : Name(), true};
  }
  // A process that has served only a few requests may be one of a service's.
  const auto named =
      std::ranges::find_if(candidates, [](auto& c) { return NamesRequest(c.first); });
  const Name perhaps = named != candidates.end() ? named->first : Name();
  // A few steps are enough to show that the program is about those.
  std::erase_if(candidates, [](auto& entry) {
    return entry.second.count < (IsProfilerStep(entry.first) ? 1 : kLeastRequests);
  });
  if (candidates.empty()) return {perhaps, false};
  const Name largest =
      std::ranges::max_element(candidates, {}, [](auto& c) { return c.second.total; })->first;
  std::erase_if(candidates, [least = candidates[largest].total / kLeastShare](auto& entry) {
    return entry.second.total < least || entry.second.count < kLeastRequests;
  });
  if (candidates.empty()) return {perhaps, false};
  const auto merit = [&](const auto& entry) {
    const auto& [name, candidate] = entry;
    const bool is_served = IsServed(name, candidate, largest);
    return std::tuple(is_served, is_served && NamesRequest(name), candidate.total);
  };
  const auto& best = *std::ranges::max_element(candidates, {}, merit);
  const bool is_service = std::get<0>(merit(best));
  return {is_service || scope_ == Scope::kAnyProgram ? best.first : perhaps, is_service};
}

void Requests::End() {
  trace_.instances.Sort();
  const auto [name, is_service] = Choose();
  if (name.Empty()) return;
  trace_.chosen = name;
  for (const Candidate& candidate : trace_.candidates) {
    trace_.is_request.push_back(candidate.count != 0 && names_.Of(candidate.label->name) == name);
  }
  Found& found = found_[name];
  found.is_service |= is_service;
  Tape<Request>& tape = found.tapes.emplace_back(store_);
  ForEachInTrace([&](const Instance& instance, bool is_request) {
    if (!is_request) return;
    tape.Add({context_->trace.clock.ToCommon(instance.start), instance.Duration()});
    ++found.count;
    found.total += instance.Duration();
  });
  tape.Finish();
}

void Requests::ForEachInTrace(
    const std::function<void(const Instance&, bool is_request)>& visit) const {
  if (trace_.chosen.Empty()) return;
  trace_.instances.ForEach(
      [&](const Instance& instance) { visit(instance, trace_.is_request[instance.label->index]); });
}

void Requests::Merge(Fact& other) {
  for (auto& [name, theirs] : static_cast<Requests&>(other).found_) {
    Found& ours = found_[name];
    ours.is_service |= theirs.is_service;
    ours.count += theirs.count;
    ours.total += theirs.total;
    for (Tape<Request>& tape : theirs.tapes) {
      tape.MoveTo(store_);
      ours.tapes.push_back(std::move(tape));
    }
  }
}

const RequestSeries& Requests::Series() const {
  if (series_) return *series_;
  if (found_.empty() && !asked_name_.empty()) {
    throw Error("--range " + asked_name_ +
                ": no whole range has that name; `--report nvtx` lists them");
  }
  RequestSeries& series = series_.emplace();
  if (found_.empty()) return series;
  const auto& [name, found] = *std::ranges::max_element(found_, {}, [](auto& entry) {
    return std::tuple(entry.second.is_service, NamesRequest(entry.first), entry.second.total);
  });
  if (!found.is_service && (scope_ == Scope::kServices || found.count < kLeastRequests))
    return series;
  series = {name, found.is_service, found.count, found.total};
  Sorter<int64_t> durations;
  for (const Tape<Request>& tape : found.tapes) {
    tape.ForEach([&](const Request& request) { durations.Add(request.duration); });
  }
  const std::vector<int64_t> quantiles = ExactQuantiles(
      series.count, {0.5, 0.99}, [&](auto& visit) { durations.Drain(std::cref(visit)); });
  series.median = quantiles[0];
  series.p99 = quantiles[1];
  return series;
}

void Requests::ForEach(const std::function<void(const Request&)>& visit) const {
  if (found_.empty() || Series().name.Empty()) return;
  for (const Tape<Request>& tape : found_.at(Series().name).tapes) tape.ForEach(std::cref(visit));
}

}  // namespace gpuprof
