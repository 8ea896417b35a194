#include "viewer-export/derive/poll_loops.h"

#include <algorithm>

#include "viewer-export/model/thread_state.h"

namespace gpuprof {
namespace {

// A loop is idle if it does no more than this between two polls, on average.
constexpr int64_t kLongestSpin = 5'000;

}  // namespace

void PollLoops::AddLoop(std::span<const Polls> folds, uint64_t order, RunTime end) {
  for (const Polls& polls : folds) folds_.Add({polls, order, end});
}

void PollLoops::AddWait(const Wait& wait) {
  if (wait.label->api == format::Api::kBlocked || StateOfWait(*wait.label) != State::kSleep) return;
  sleeps_.Add({wait.tid, wait.end, wait.folded != 0 ? wait.folded : wait.end - wait.Start()});
}

// The folds of a loop with several call sites overlap, and are judged together.
void PollLoops::Finish() {
  folds_.Sort();
  sleeps_.Sort();
  std::vector<Fold> loop;
  while (folds_.Front() != nullptr) {
    const uint64_t order = folds_.Front()->order;
    for (loop.clear(); folds_.Front() != nullptr && folds_.Front()->order == order; folds_.Pop()) {
      loop.push_back(*folds_.Front());
    }
    std::ranges::stable_sort(loop, {}, [](const Fold& fold) { return fold.polls.call.Start(); });
    for (auto first = loop.begin(), next = first; first != loop.end(); first = next) {
      RunTime reach = next++->polls.call.end;
      for (; next != loop.end() && next->polls.call.Start() < reach; ++next) {
        reach = std::max(reach, next->polls.call.end);
      }
      AddIfIdle({first, next}, first->polls.call.Start(),
                next != loop.end() ? next->polls.call.Start() : first->loop_end);
    }
  }
  folds_.Clear();
  sleeps_.Clear();
  idle_.Sort();
}

void PollLoops::AddIfIdle(std::span<const Fold> overlapping, RunTime from, RunTime to) {
  const Tid tid = overlapping[0].polls.call.tid;
  double slept = 0, inside = 0, count = 0;
  for (; sleeps_.Front() != nullptr && *sleeps_.Front() < Sleep{tid, to + 1}; sleeps_.Pop()) {
    const Sleep& sleep = *sleeps_.Front();
    if (sleep.tid == tid && sleep.end > from) slept += sleep.time;
  }
  for (const Fold& fold : overlapping) {
    inside += fold.polls.total;
    count += fold.polls.count;
  }
  const double span = to - from, between = std::max(span - inside, 0.0);
  // Short sleeps are sampled, so their sum is only near the truth.
  if (span <= 0 || between - slept > std::max(count * kLongestSpin, span / 2)) return;
  for (const Fold& fold : overlapping) {
    const auto share = static_cast<uint64_t>(inside > 0 ? between * fold.polls.total / inside : 0);
    idle_.Add({{fold.polls.call, fold.polls.total, share}, fold.order, from, to});
  }
}

std::optional<RunTime> PollLoops::Reader::Take(
    uint64_t order, RunTime until, const std::function<void(const PolledWait&)>& visit) {
  std::optional<RunTime> first;
  for (; folds_.Front() != nullptr && folds_.Front()->order <= order; folds_.Pop()) {
    const auto& [whole, its_order, from, to] = *folds_.Front();
    if (its_order != order) continue;
    if (!first) first = from;
    if (until <= from) continue;
    const double share = std::min(1.0, static_cast<double>(until - from) / (to - from));
    const auto part = [&](uint64_t time) { return std::min<uint64_t>(share * time, time); };
    visit({whole.polls, part(whole.inside), part(whole.between)});
  }
  return first;
}

}  // namespace gpuprof
