#include "viewer-export/derive/state_sweep.h"

#include <algorithm>
#include <numeric>

#include "viewer-export/base/uint128.h"

namespace gpuprof {
namespace {

constexpr size_t kMostPieces = 8192;  // In memory.
constexpr size_t kLongestRun = 50;    // In witnesses.
// Witnesses speak for up to this many times their weight.
constexpr int64_t kWitnessReach = 4;
// Every wait uses a little CPU time to fall asleep and to wake. Up to this share, that is the
// wait's.
constexpr int64_t kLeastKernelShare = 10;
// How long a preempted thread is taken to wait, until one has been seen to.
constexpr double kTimeSlice = 4'000'000;
constexpr int64_t kNearWait = 1'500'000;  // Of CPU time. At 1,000 Hz a sample comes sooner.
constexpr double kLongestPreemption = 8;  // As a multiple of the usual.

int64_t ShareOf(int64_t whole, int64_t part, int64_t of) {
  if (whole == of || part == of) return whole == of ? part : whole;
  return of == 0 ? 0 : static_cast<int64_t>(Uint128(whole) * Uint128(part) / Uint128(of));
}

int64_t CappedSum(int64_t a, int64_t b) { return std::min(a + b, kMaxDuration / kWitnessReach); }

}  // namespace

[[gnu::flatten]] void StateSweep::AddCall(const Moment& call) {
  static constexpr Piece kCallPiece{{}, Kind::kCall};
  AdvanceTo(call.start);
  if (call.end > now_ && (!call_ || call.end > call_->end)) {
    static_cast<Moment&>(call_.emplace(kCallPiece)) = call;
    int64_t& time = calls_[Raw(call.state)].time;
    time = CappedSum(time, call.Duration());
  }
}

void StateSweep::AddWait(const Moment& wait, int64_t cpu, int64_t folded) {
  AdvanceTo(wait.start);
  // A hook knows its call better than the observer does.
  if (call_ || (wait_ && wait.call->api == format::Api::kBlocked)) return;
  const int64_t duration = wait.Duration(), off_cpu = duration - std::min(cpu, duration);
  if (folded != 0 && !wait_) {
    Witness witness{wait, duration == 0 ? folded : ShareOf(folded, off_cpu, duration)};
    // A witness may be placed far from its own wait. A waker that has come up only once may have
    // ended no other, and would lead the path astray there. The GIL's holder is no edge.
    const bool recurs = wait.state == State::kGil || !wakers_.insert(wait.waker.tid).second;
    witness.moment.waker = {.tid = recurs ? wait.waker.tid : Tid{}, .is_inferred = true};
    witness.moment.is_folded = true;
    if (witness.weight != 0) blocked_.witnesses.push_back(witness);
    // It knows better than the kernel's tick does where such calls' CPU time was spent.
    if (const int64_t on_cpu = folded - witness.weight; on_cpu != 0) {
      Moment in_kernel{wait.end, wait.end, tid_, State::kKernel, wait.stack, wait.call};
      in_kernel.task = wait.task;
      on_cpu_.witnesses.push_back({in_kernel, on_cpu});
      cpu_of_waits_ = CappedSum(cpu_of_waits_, on_cpu);
    }
  }
  if (wait.end > now_ && (!wait_ || wait.end > wait_->end)) {
    wait_ = {wait, Kind::kWait, off_cpu, folded};
    cpu_of_waits_ = CappedSum(cpu_of_waits_, duration - off_cpu);
  }
}

void StateSweep::AddCpuWitness(Moment moment, int64_t weight) {
  if (moment.state == State::kKernel || moment.is_unsampled) {
    const int64_t placed = std::min(weight, cpu_of_waits_);
    weight -= placed;
    cpu_of_waits_ -= placed;
  }
  if (call_) {
    int64_t& sampled = calls_[Raw(call_->state)].sampled;
    sampled = CappedSum(sampled, weight);
  } else if (weight != 0) {
    on_cpu_.witnesses.push_back({moment, weight});
  }
}

void StateSweep::AddSample(const Sample& sample) {
  AdvanceTo(sample.time);
  if (sample.off_cpu) Take(*sample.off_cpu);
  const Moment seen{sample.time, sample.time, tid_, State::kRunning};
  Moment rest = seen, own = seen;
  rest.is_unsampled = true;
  own.stack = sample.stack;
  own.task = sample.task;
  if (sample.state != State::kNone) own.state = sample.state;
  AddCpuWitness(rest, sample.unsampled);
  AddCpuWitness(own, sample.sampled);
  if (wait_ && !call_) {
    if (own.state != State::kKernel && !stretch_.empty() && stretch_.back().kind == Kind::kWait) {
      stretch_.back().in_handlers = CappedSum(stretch_.back().in_handlers, sample.sampled);
      cpu_of_waits_ -= std::min(cpu_of_waits_, sample.sampled);
    }
    return;  // The wait's own reading follows.
  }
  if (sample.sampled != 0) sample_period_ = sample.sampled;
  if (sample.HasStack()) sampled_stack_ = sample.stack;
  counts_off_cpu_ ? CloseStretch(sample.stack)
                  : CloseWithoutReading(sample.sampled + sample.unsampled);
  if (settled_.size() >= kMostPieces) Flush();
}

void StateSweep::AddReading(RunTime time, const OffCpu& reading, StackId stack) {
  AdvanceTo(time);
  Take(reading);
  // A thread that ran for long may have lost its core anywhere. A sample is a fair guess at where,
  // and the wait that happens to come next is not.
  int64_t on_cpu = -reading.time;
  for (const Piece& piece : stretch_)
    on_cpu += piece.kind == Kind::kWait ? piece.off_cpu : piece.Duration();
  CloseStretch(on_cpu > kNearWait && sampled_stack_ != StackId::kNone ? sampled_stack_ : stack);
  if (settled_.size() >= 2 * kMostPieces) Flush();
}

void StateSweep::Skip(RunTime from, RunTime to) {
  AdvanceTo(from);
  CloseWithoutReading(2 * sample_period_);
  now_ = std::max(now_, to);
  if (call_ && call_->end <= now_) call_.reset();
  if (wait_ && wait_->end <= now_) wait_.reset();
}

void StateSweep::Finish(RunTime end) {
  Skip(end, end);
  Flush();
  if (unvisited_) visit_(*unvisited_);
}

void StateSweep::AdvanceTo(RunTime time) {
  while (now_ < time) {
    if (call_) {
      AddPiece(*call_, std::min(time, call_->end));
    } else if (wait_) {
      Piece& wait = *wait_;
      AddPiece(wait, std::min(time, wait.end));
      wait.waits = 0;
    } else {
      static constexpr Piece kFree{{}, Kind::kFree};
      AddPiece(kFree, time);
    }
    if (call_ && call_->end <= now_) call_.reset();
    if (wait_ && wait_->end <= now_) wait_.reset();
  }
  // Without samples, nothing else ends a stretch.
  if (stretch_.size() < kMostPieces) return;
  counts_off_cpu_ ? CloseStretch({}) : CloseWithoutReading(0);
  Flush();
}

void StateSweep::AddPiece(const Piece& whole, RunTime end) {
  const RunTime start = std::exchange(now_, end);
  const bool is_wait = whole.kind == Kind::kWait;
  const int64_t off_cpu = is_wait ? ShareOf(whole.off_cpu, end - start, whole.Duration()) : 0;
  // A sample or a look has only interrupted this wait.
  if (is_wait && whole.waits == 0 && !stretch_.empty() && stretch_.back().kind == Kind::kWait) {
    stretch_.back().off_cpu += off_cpu;
    stretch_.back().end = end;
    return;
  }
  Piece& piece = stretch_.emplace_back(whole);
  piece.tid = tid_;
  piece.start = start;
  piece.end = end;
  piece.off_cpu = off_cpu;
}

void StateSweep::Take(const OffCpu& reading) {
  if (!reading_) return (void)(reading_ = reading);
  reading_->time = CappedSum(reading_->time, reading.time);
  reading_->switches += reading.switches;
  reading_->preemptions += reading.preemptions;
  reading_->has_counts = reading_->has_counts && reading.has_counts;
}

// At most `on_cpu` of the stretch's free time was on the CPU.
[[gnu::noinline]] void StateSweep::CloseWithoutReading(int64_t on_cpu) {
  int64_t free = 0, waited = 0;
  for (const Piece& piece : stretch_) {
    free += piece.kind == Kind::kFree ? piece.Duration() : 0;
    waited += piece.off_cpu;
  }
  // Less than half as much again is a timer's jitter.
  const int64_t off_cpu = free < on_cpu + on_cpu / 2 ? 0 : free - on_cpu;
  reading_ = OffCpu{.time = waited + off_cpu};
  for (Piece& piece : stretch_) {
    if (piece.kind == Kind::kCall) piece.kind = Kind::kPlaced;
  }
  CloseStretch({});
}

// Returns the time off the CPU that the stretch's waits leave, and takes their switches.
int64_t StateSweep::SettleWaits(int64_t off_cpu, std::optional<int64_t>& switches) {
  const bool never_slept = switches == 0;
  const int64_t read = off_cpu;
  for (Piece& piece : stretch_) {
    if (piece.kind != Kind::kWait) continue;
    off_cpu -= piece.off_cpu;
    // What the observer sees is only a part of a wait.
    if (piece.call->api == format::Api::kBlocked) continue;
    if (switches && 2 * piece.off_cpu >= piece.Duration()) --*switches;
    // A sample just after the wait may have taken its reading, and left it one that says nothing.
    if (never_slept && 2 * read >= piece.off_cpu) piece.state = State::kRunnable;
  }
  return std::max<int64_t>(off_cpu, 0);
}

void StateSweep::Usual::Add(int64_t more_time, int64_t more_count) {
  constexpr double kKept = 0.95;
  time = kKept * time + more_time;
  count = kKept * count + more_count;
}

int64_t StateSweep::RunnablePart(int64_t off_cpu, int64_t switches, int64_t preemptions) {
  if (switches <= 0) {
    if (preemptions != 0) preemption_.Add(off_cpu, preemptions);
    return off_cpu;
  }
  if (preemptions == 0) {
    sleep_.Add(off_cpu, switches);
    return 0;
  }
  const double slept = sleep_.Of(switches);
  const double preempted = preemption_.count != 0 ? preemption_.Of(preemptions)
                           : slept != 0           ? kTimeSlice * preemptions
                                                  : 0;
  if (preempted == 0 || slept == 0) return std::min(static_cast<int64_t>(preempted), off_cpu);
  // One long wait among short ones is more likely than a preemption of many times the usual.
  const double part = off_cpu * preempted / (preempted + slept);
  return std::min(static_cast<int64_t>(std::min(part, kLongestPreemption * preempted)), off_cpu);
}

// `stack` is where the thread was at the end, and so where it had lost its CPU.
[[gnu::noinline]] void StateSweep::CloseStretch(StackId stack) {
  const OffCpu reading = std::exchange(reading_, std::nullopt).value_or(OffCpu{});
  auto switches = reading.has_counts ? std::optional<int64_t>(reading.switches) : std::nullopt;
  int64_t off_cpu = SettleWaits(reading.time, switches);

  const Piece runnable{{.tid = tid_, .state = State::kRunnable, .stack = stack}, Kind::kPlaced};
  int64_t runnable_left = switches ? RunnablePart(off_cpu, *switches, reading.preemptions) : 0;
  auto waits = static_cast<uint32_t>(std::max<int64_t>(switches.value_or(1), 0));
  FindOwner(switches.value_or(1));
  // Calls that are known to sleep take the time off the CPU first. It makes any other piece long,
  // so the longest take the rest.
  if (off_cpu != 0) {
    std::vector<Piece*> longest;
    for (Piece& piece : stretch_) {
      if (piece.kind == Kind::kFree || piece.kind == Kind::kCall) longest.push_back(&piece);
    }
    std::ranges::stable_sort(longest, std::greater(), [&](Piece* piece) {
      const CallTime& calls = calls_[Raw(piece->state)];
      const bool sleeps =
          piece->kind == Kind::kCall && waits != 0 && 2 * calls.sampled < calls.time;
      return std::pair(sleeps, piece->Duration());
    });
    for (Piece* piece : longest) off_cpu -= piece->off_cpu = std::min(off_cpu, piece->Duration());
  }

  for (size_t i = 0; i < stretch_.size(); ++i) {
    Piece& piece = stretch_[i];
    if (piece.kind == Kind::kFree && piece.off_cpu != 0) {
      SettleFree(i, runnable, runnable_left, waits);
      continue;
    }
    if (piece.kind != Kind::kWait) {
      settled_.emplace_back(piece).kind = piece.kind == Kind::kFree ? Kind::kOnCpu : Kind::kPlaced;
      continue;
    }
    SettleWait(piece);
  }
  for (size_t i = 0; runnable_left != 0 && i < stretch_.size(); ++i) {
    if (stretch_[i].kind != Kind::kCall) continue;
    const int64_t part = std::min(runnable_left, stretch_[i].off_cpu);
    int64_t& without_core = calls_[Raw(stretch_[i].state)].without_core;
    without_core = CappedSum(without_core, part);
    runnable_left -= part;
  }
  stretch_.clear();
}

// If the thread slept once and was seen in that for long, there is nothing to estimate.
void StateSweep::FindOwner(int64_t switches) {
  const auto is_seen = [](const Piece& piece) {
    return piece.kind == Kind::kWait && piece.call->api == format::Api::kBlocked;
  };
  const bool slept_once = switches <= 1 && std::ranges::count_if(stretch_, is_seen) == 1;
  for (Piece& piece : stretch_) {
    if (!is_seen(piece)) continue;
    piece.owns_neighbours =
        piece.folded == 0 || (slept_once && piece.Duration() >= 2 * piece.folded);
    std::vector<Witness>& witnesses = blocked_.witnesses;
    if (piece.owns_neighbours && !witnesses.empty() &&
        witnesses.back().moment.start == piece.start) {
      witnesses.pop_back();
    }
  }
}

void StateSweep::SettleWait(const Piece& wait) {
  int64_t cpu = wait.Duration() - wait.off_cpu;
  if (cpu < wait.Duration() / kLeastKernelShare) cpu = 0;
  const RunTime handled = wait.start + std::min(cpu, wait.in_handlers), slept = wait.start + cpu;
  Piece rest{wait, Kind::kPlaced};
  rest.start = slept;
  Piece in_kernel{{handled, slept, tid_, State::kKernel, wait.stack, wait.call}, Kind::kPlaced};
  in_kernel.task = wait.task;
  for (const Piece& part : {Piece{{wait.start, handled, tid_}, Kind::kOnCpu}, in_kernel, rest}) {
    if (part.Duration() != 0) settled_.push_back(part);
  }
}

// A thread is seen blocked only from some time after it blocks, until some time before it wakes.
void StateSweep::SettleFree(size_t index, const Piece& runnable, int64_t& runnable_left,
                            uint32_t& waits) {
  const auto seen_blocked = [&](size_t i) {
    const bool is_seen = i < stretch_.size() && stretch_[i].kind == Kind::kWait &&
                         stretch_[i].call->api == format::Api::kBlocked;
    return is_seen ? &stretch_[i] : nullptr;
  };
  const Piece *before = seen_blocked(index - 1), *after = seen_blocked(index + 1);
  const Piece* owner = after != nullptr && after->owns_neighbours ? after : before;
  Piece blocked{{.tid = tid_}, Kind::kBlocked};
  if (owner != nullptr && owner->owns_neighbours) blocked = {*owner, Kind::kPlaced};

  const Piece& free = stretch_[index];
  const int64_t without_core = std::min(free.off_cpu, runnable_left);
  runnable_left -= without_core;
  blocked.waits = free.off_cpu == without_core ? 0 : std::exchange(waits, 0);
  if (owner != nullptr && blocked.waits != 0) --blocked.waits;
  std::pair<Piece, int64_t> parts[] = {{blocked, free.off_cpu - without_core},
                                       {runnable, without_core},
                                       {{free, Kind::kOnCpu}, free.Duration() - free.off_cpu}};
  if (after != nullptr) std::ranges::reverse(parts);
  RunTime start = free.start;
  for (auto& [part, duration] : parts) {
    part.start = start;
    start = part.end = start + duration;
    if (duration != 0) settled_.push_back(part);
  }
}

void StateSweep::ShareOut(Pool& pool, bool is_blocked) {
  std::vector<const Piece*> pieces;
  for (const Piece& piece : settled_) {
    if (piece.kind != Kind::kPlaced && (piece.kind != Kind::kOnCpu) == is_blocked) {
      pieces.push_back(&piece);
    }
  }
  const std::span<const Witness> witnesses = pool.witnesses;
  size_t first_piece = 0, next_piece = 0, first_witness = 0;
  int64_t time = 0, weight = 0;
  for (size_t i = 0; i < witnesses.size(); ++i) {
    for (; next_piece < pieces.size() &&
           pieces[next_piece]->start <= witnesses[i].moment.end - !is_blocked;
         ++next_piece) {
      time += pieces[next_piece]->Duration();
    }
    weight = CappedSum(weight, witnesses[i].weight);
    const bool is_last = i + 1 == witnesses.size();
    const bool matches = std::abs(time - weight) <= witnesses[i].weight / 4;
    if (!is_last && !matches && i + 1 - first_witness < kLongestRun) continue;
    if (is_last) next_piece = pieces.size();
    ShareRun({pieces.data() + first_piece, next_piece - first_piece},
             witnesses.subspan(first_witness, i + 1 - first_witness));
    first_piece = next_piece;
    first_witness = i + 1;
    time = weight = 0;
  }
  if (witnesses.empty())
    ShareRun(pieces, {pool.latest ? &*pool.latest : nullptr, pool.latest.has_value()});
  if (!witnesses.empty()) pool.latest = witnesses.back();
  for (size_t i = 0; kept_ != nullptr && !is_blocked && i < witnesses.size(); ++i)
    kept_->Add(witnesses[i]);
  pool.witnesses.clear();
}

void StateSweep::ShareRun(std::span<const Piece* const> pieces,
                          std::span<const Witness> witnesses) {
  int64_t time = 0, weight = 0;
  for (const Piece* piece : pieces) time += piece->Duration();
  for (const Witness& witness : witnesses) weight = CappedSum(weight, witness.weight);
  const int64_t shared = std::min(time, kWitnessReach * weight);

  size_t next = 0;
  int64_t time_seen = 0, given = 0, weight_seen = 0, due = 0;
  for (const Piece* piece : pieces) {
    time_seen += piece->Duration();
    RunTime start = piece->start;
    for (const int64_t until = ShareOf(shared, time_seen, time); given < until;) {
      while (due == given) {
        weight_seen = CappedSum(weight_seen, witnesses[next++].weight);
        due = ShareOf(shared, weight_seen, weight);
      }
      Moment& part = placed_.emplace_back(witnesses[next - 1].moment);
      part.is_shared_out = piece->kind == Kind::kOnCpu;
      part.start = start;
      start = part.end = start + (std::min(due, until) - given);
      given += part.Duration();
      const auto waits_until = [&](RunTime at) {
        return ShareOf(piece->waits, at - piece->start, piece->Duration());
      };
      part.waits = waits_until(part.end) - waits_until(part.start);
    }
    if (start == piece->end) continue;
    Moment rest{start, piece->end, tid_};
    if (piece->kind == Kind::kOnCpu && counts_off_cpu_) {
      rest.state = State::kRunning;
      rest.is_unsampled = rest.is_shared_out = true;
    }
    placed_.push_back(rest);
  }
}

[[gnu::noinline]] void StateSweep::Flush() {
  for (const Piece& piece : settled_) {
    if (piece.kind == Kind::kPlaced) placed_.push_back(piece);
  }
  for (const bool is_blocked : {false, true}) {
    const auto sorted = std::ssize(placed_);
    ShareOut(is_blocked ? blocked_ : on_cpu_, is_blocked);
    std::ranges::inplace_merge(placed_, placed_.begin() + sorted, {}, &Moment::start);
  }
  const auto sameness = [](const Moment& moment) {
    return std::tie(moment.state, moment.stack, moment.call, moment.waker.tid, moment.waker.pipe,
                    moment.is_unsampled, moment.is_shared_out, moment.task);
  };
  for (const Moment& moment : placed_) {
    if (unvisited_ && unvisited_->end == moment.start &&
        sameness(*unvisited_) == sameness(moment) &&
        (moment.waits == 0 || unvisited_->waits == 0)) {
      unvisited_->end = moment.end;
      unvisited_->waits += moment.waits;
      continue;
    }
    if (unvisited_) visit_(*unvisited_);
    unvisited_ = moment;
  }
  placed_.clear();
  settled_.clear();
}

}  // namespace gpuprof
