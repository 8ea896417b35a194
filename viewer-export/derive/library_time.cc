#include "viewer-export/derive/library_time.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace gpuprof {

void LibraryTime::Begin(const TraceContext& context) {
  main_thread_ = MainThreadOf(context.trace.process.pid);
  states_.Demand();
}

bool LibraryTime::IsInPool(Tid tid, const StackTraits& traits) const {
  return tid != main_thread_ && !traits.has_user_code && !traits.has_python &&
         traits.doing.library.kind > CodeLibrary::Kind::kPython;
}

void LibraryTime::OnSample(const Sample& sample) {
  if (sample.unsampled != 0) {
    sums_.Add({.tid = sample.tid, .is_unsampled = true}, {static_cast<uint64_t>(sample.unsampled)});
  }
  if (!sample.HasStack()) return;
  const StackTraits& traits = states_.TraitsOf(sample.stack);
  const Key key{.tid = sample.tid,
                .stack = sample.stack,
                .is_gc = sample.state == State::kGc,
                .is_in_pool = IsInPool(sample.tid, traits)};
  const auto cpu = static_cast<uint64_t>(sample.sampled);
  if (!key.is_in_pool || traits.doing.activity == ActivityKind::kSpinning)
    return sums_.Add(key, {cpu});
  pool_samples_.Add({sample.time, key, cpu});
  pools_.insert(traits.doing.library.name);
}

Sorter<LibraryTime::Stint> LibraryTime::FindCallers() const {
  Sorter<Stint> callers;
  std::optional<Stint> latest;
  states_.ForEach([&](const ThreadMoment& moment) {
    const StackTraits& traits = states_.TraitsOf(moment.stack);
    if (!pools_.contains(traits.doing.library.name) || IsInPool(moment.tid, traits)) return;
    if (latest && latest->tid == moment.tid && latest->end == moment.start &&
        states_.TraitsOf(latest->stack).doing == traits.doing) {
      latest->end = moment.end;
      return;
    }
    if (latest) callers.Add(*latest);
    latest = {moment.start, moment.end, moment.tid, moment.stack};
  });
  if (latest) callers.Add(*latest);
  callers.Sort();
  return callers;
}

void LibraryTime::End() {
  if (!pools_.empty()) {
    Sorter<Stint> callers = FindCallers();
    std::vector<Stint> open;  // In the order of their starts, and at most one for each thread.
    const auto library_of = [&](StackId stack) {
      return states_.TraitsOf(stack).doing.library.name;
    };
    pool_samples_.Drain([&](PoolSample sample) {
      for (; callers.Front() != nullptr && callers.Front()->start < sample.time; callers.Pop()) {
        if (callers.Front()->end >= sample.time) open.push_back(*callers.Front());
      }
      std::erase_if(open, [&](const Stint& caller) { return caller.end < sample.time; });
      for (const Stint& caller : open) {
        if (library_of(caller.stack) == library_of(sample.key.stack)) {
          sample.key.caller = caller.stack;
        }
      }
      sums_.Add(sample.key, {sample.cpu});
    });
  }
  sums_.Sort();
}

void LibraryTime::ForEach(const std::function<void(const LibraryCost&)>& visit) const {
  sums_.ForEach([&](const Key& key, const Time& sum) {
    if (key.is_unsampled) {
      return visit({{.site = Name(kUnsampledFrame)}, key.tid, std::nullopt, false, true, sum.time});
    }
    const bool is_charged = key.caller != StackId::kNone;
    LibraryCost cost{states_.TraitsOf(key.stack).doing,   key.tid,
                     is_charged ? key.caller : key.stack, key.is_in_pool,
                     !key.is_in_pool || is_charged,       sum.time};
    if (is_charged) {
      const StackActivity& caller = states_.TraitsOf(key.caller).doing;
      cost.site = caller.site;
      // A pool's frames may have no names to tell that they are a compiler's.
      if (caller.activity == ActivityKind::kCompiling) cost.activity = ActivityKind::kCompiling;
    }
    if (key.is_gc && cost.activity == ActivityKind::kComputing)
      cost.activity = ActivityKind::kCollecting;
    visit(cost);
  });
}

void LibraryTime::ForgetTrace() {
  sums_ = {};
  pool_samples_.Clear();
  pools_.clear();
}

}  // namespace gpuprof
