// Why ranks were late. What a rank did on its way to the calls that it was late for is compared
// with what the ranks that waited there did on theirs.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "viewer-export/derive/activity_place.h"

namespace gpuprof {

using PlaceTimes = std::unordered_map<ActivityPlace, uint64_t, ActivityPlace::Hash>;

// How some threads spent the time leading up to some calls.
struct TimeBeforeCalls {
  uint64_t count = 0;
  PlaceTimes times;
  std::map<Rank, uint64_t> earlier_waits;  // For third ranks, which set the threads back.

  uint64_t TotalEarlierWait() const;
  void Merge(const TimeBeforeCalls& other);
};

// Of one rank, at calls of one kind.
struct Lateness {
  TimeBeforeCalls late, early;  // Its own, and those of the ranks that waited for it.
  uint64_t wait = 0;            // How long those ranks waited.

  void Merge(const Lateness& other);
  // How much of `wait` comes from the rank having waited for third ranks longer than the others
  // had.
  double Inherited() const;
};

struct RankTotals {
  bool is_read = false;  // Or else it is only known from the waits of others.
  Name host;
  std::optional<int64_t> clock_offset;
  uint64_t clock_error = 0;  // As in ClockFit.
  uint64_t cpu = 0, gpu = 0, communication = 0, wait = 0, unexplained = 0, caused_wait = 0;
  uint64_t inferred_wait = 0;  // In communicators whose size is inferred.
  uint64_t doubtful_wait = 0;  // The clocks cannot tell that it was waiting, so no one is blamed.
  PlaceTimes times;            // Outside communication, from start-up to shutdown.
  // By the number of members of the collective, or 0 for messages. Only means of like calls
  // compare.
  std::map<uint32_t, Lateness> lateness;

  void Merge(const RankTotals& other);
  // The shares of its lateness that third ranks caused.
  std::map<Rank, double> InheritedShares() const;
};

// Hands the waiting that each rank caused on to the ranks that made it late, and so forth.
std::map<Rank, uint64_t> RootWaits(const std::map<Rank, RankTotals>& ranks);

// A thread's latest waits of some length.
class RecentWaits {
 public:
  void Add(uint64_t order, Rank rank, uint64_t time);

  void AddTo(TimeBeforeCalls& before, uint64_t after, std::optional<Rank> except) const;

 private:
  struct Wait {
    uint64_t order, time;
    Rank rank;
  };
  std::deque<Wait> waits_;
};

}  // namespace gpuprof
