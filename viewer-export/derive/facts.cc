#include "viewer-export/derive/facts.h"

#include <map>
#include <mutex>
#include <utility>

#include "viewer-export/base/chunk.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {

const Job& Facts::Need(Passes passes) {
  needed_ = needed_ | passes;
  return job_;
}

Passes Facts::PassesFor(const Ask& ask) {
  const Job none;
  Facts facts(none);
  ask(facts);
  return facts.needed_;
}

void Facts::ReadInOrder(Traces traces, Notes& notes) {
  for (const Traces rank : SplitByRank(traces)) {
    for (const Trace& trace : rank) Read(trace, notes);
    EndRank();
  }
}

void Facts::Read(const Trace& trace, Notes& notes) {
  Invariant((job_.passes | needed_) == job_.passes, "a job has had the passes that its facts need");
  Invariant(open_rank_.value_or(trace.process.rank) == trace.process.rank,
            "a rank ends before the next is read");
  has_read_ = true;
  open_rank_ = trace.process.rank;
  ReadTrace(trace, job_.reading, handlers_, notes);
  for (const Entry& entry : entries_) entry.fact->ForgetTrace();
}

void Facts::EndRank() {
  for (Consumer* consumer : consumers_) consumer->EndRank();
  for (const Entry& entry : entries_) entry.fact->ForgetRank();
  open_rank_.reset();
}

void Facts::Merge(Facts& other) {
  Invariant(open_rank_ == other.open_rank_, "facts merge within a rank, or between ended ones");
  Invariant(std::ranges::equal(entries_, other.entries_,
                               [](auto& a, auto& b) { return a.key.type() == b.key.type(); }),
            "only like facts merge");
  has_read_ = true;
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].fact->Merge(*other.entries_[i].fact);
}

void Facts::Serialise(Archive& archive) {
  Invariant(!open_rank_, "only the facts of ended ranks are sent");
  for (const Entry& entry : entries_) entry.fact->Serialise(archive);
}

// Each trace is read into Facts of its own. Those of a rank merge until it is whole, and then merge
// into the job's.
std::unique_ptr<Facts> DeriveFacts(const Job& job, const Facts::Ask& ask, Notes& notes,
                                   Team& team) {
  const auto make_facts = [&] {
    auto facts = std::make_unique<Facts>(job);
    ask(*facts);
    return facts;
  };
  struct OpenRank {
    std::mutex mutex;
    std::unique_ptr<Facts> read;
    size_t traces_left = 0;
  };
  std::map<Rank, OpenRank> ranks;
  for (const Trace& trace : job.share) ++ranks[trace.process.rank].traces_left;

  std::unique_ptr<Facts> whole = make_facts();
  Notes new_notes;
  std::mutex mutex;
  ParallelFor(job.share.size(), [&](size_t i) {
    std::unique_ptr<Facts> part = make_facts();
    Notes its_notes;
    part->Read(job.share[i], its_notes);

    OpenRank& rank = ranks.at(job.share[i].process.rank);
    const std::lock_guard rank_lock(rank.mutex);
    if (rank.read) {
      rank.read->Merge(*part);
    } else {
      rank.read = std::move(part);
    }
    const bool is_whole = --rank.traces_left == 0;
    if (is_whole) rank.read->EndRank();

    const std::lock_guard lock(mutex);
    if (is_whole) whole->Merge(*std::exchange(rank.read, nullptr));
    new_notes.Merge(its_notes);
  });
  Chunk::FreeSpares();
  team.Reduce([&](Archive& archive) { archive(*whole, new_notes); },
              [&](Archive& archive) {
                const std::unique_ptr<Facts> theirs = make_facts();
                Notes their_notes;
                archive(*theirs, their_notes);
                whole->Merge(*theirs);
                new_notes.Merge(their_notes);
              });
  if (!team.Leads()) return nullptr;
  notes.Merge(new_notes);
  return whole;
}

}  // namespace gpuprof
