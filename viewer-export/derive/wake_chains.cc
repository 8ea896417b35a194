#include "viewer-export/derive/wake_chains.h"

#include <algorithm>

namespace gpuprof {
namespace {

// A loader's result passes through a feeder thread, the GIL and a pinning thread. Threads that wake
// each other in turn would go on for ever.
constexpr int kMostLinks = 5;
// A thread records one write to a pipe in a millisecond, so the one that ends a wait may have been
// left out for one before the wait began.
constexpr int64_t kWriteSlack = 1'000'000;

}  // namespace

void WakeChains::Add(const Stint& stint) {
  if (latest_ && latest_->tid == stint.tid && latest_->row == stint.row &&
      latest_->end == stint.start && !latest_->waker.IsKnown() && !stint.waker.IsKnown()) {
    latest_->end = stint.end;
    return;
  }
  KeepLatest();
  latest_ = stint;
}

void WakeChains::Add(const PipeUse& use) { pipes_.Add({use.pipe, use.time, false, {use.tid}}); }

void WakeChains::KeepLatest() {
  if (latest_) Keep(*latest_);
  latest_.reset();
}

void WakeChains::Keep(const Stint& stint) {
  if (stint.waker.pipe != 0) return pipes_.Add({stint.waker.pipe, stint.end, true, stint});
  stints_.Add(stint);
  if (!stint.asks || stint.waker.tid == Tid{} || stint.waker.tid == stint.tid) return;
  Stint question = stint;
  question.tid = stint.waker.tid;
  questions_.Add(question);
}

void WakeChains::Merge(WakeChains& other, const std::vector<uint32_t>& rows) {
  other.KeepLatest();
  other.stints_.Drain([&](Stint stint) {
    stint.row = rows[stint.row];
    Keep(stint);
  });
  other.pipes_.Drain([&](PipeEvent use) {
    if (use.is_wait) use.stint.row = rows[use.stint.row];
    pipes_.Add(use);
  });
  exits_.insert(exits_.end(), other.exits_.begin(), other.exits_.end());
}

void WakeChains::FindWriters() {
  std::ranges::sort(exits_);
  PipeEvent write{};
  pipes_.Drain([&](const PipeEvent& use) {
    if (!use.is_wait) return (void)(write = use);
    Stint wait = use.stint;
    wait.waker = {.is_inferred = true};
    const auto exit =
        std::ranges::upper_bound(exits_, wait.end, {}, &std::pair<RunTime, Tid>::first);
    if (write.pipe == use.pipe && write.time >= wait.start - kWriteSlack) {
      wait.waker.tid = write.stint.tid;
    } else if (use.stint.waker.IsInputFromPipe() && exit != exits_.begin() &&
               exit[-1].first >= wait.start) {
      wait.waker.tid = exit[-1].second;
    }
    Keep(wait);
  });
}

void WakeChains::Answer(Sorter<Stint>& questions, Sorter<Stint>* further,
                        const std::function<void(const Link&)>& visit) const {
  questions.Sort();
  std::vector<Stint> open;  // All about one thread.
  for (auto stints = stints_.Read(); const Stint* stint = stints.Front(); stints.Pop()) {
    std::erase_if(open,
                  [&](const Stint& q) { return q.tid != stint->tid || q.end <= stint->start; });
    for (; const Stint* next = questions.Front(); questions.Pop()) {
      if (std::tie(next->tid, next->start) >= std::tie(stint->tid, stint->end)) break;
      if (next->tid == stint->tid && next->end > stint->start) open.push_back(*next);
    }
    if (open.empty() && questions.Front() == nullptr) return;
    for (Stint question : open) {
      question.start = std::max(question.start, stint->start);
      question.end = std::min(question.end, stint->end);
      if (question.end <= question.start) continue;
      if (further == nullptr || question.asks_once || stint->asks_once ||
          stint->waker.tid == Tid{}) {
        visit({question.row, stint->row, stint->tid, question.end - question.start,
               question.waker.is_inferred});
        continue;
      }
      question.tid = stint->waker.tid;
      question.waker.is_inferred = question.waker.is_inferred || stint->waker.is_inferred;
      further->Add(question);
    }
  }
}

void WakeChains::Follow(const std::function<void(const Link&)>& visit) {
  KeepLatest();
  FindWriters();
  stints_.Sort();
  for (int link = 1; link <= kMostLinks; ++link) {
    Sorter<Stint> further;
    Answer(questions_, link < kMostLinks ? &further : nullptr, visit);
    questions_ = std::move(further);
  }
  *this = WakeChains();
}

}  // namespace gpuprof
