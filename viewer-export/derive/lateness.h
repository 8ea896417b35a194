// Why ranks were late. What a rank did on its way to the calls that it was late for is compared
// with what the ranks that waited there did on theirs.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "viewer-export/derive/grouping.h"

namespace gpuprof {

inline constexpr std::string_view kBetweenCaptures = "[between captures]";

// How some threads spent the time leading up to some calls.
struct Approaches {
  uint64_t count = 0;
  std::unordered_map<RowKey, uint64_t, RowKey::Hash> times;
  std::map<uint32_t, uint64_t> setbacks;  // Earlier waits for third ranks, by those.

  uint64_t TotalSetback() const;
  void Merge(const Approaches& other);
};

// Of one rank, at calls of one kind.
struct Lateness {
  Approaches late, early;  // Its own, and those of the ranks that waited for it.
  uint64_t wait = 0;       // That of `early`.

  void Merge(const Lateness& other);
  // How much of `wait` comes from the rank having waited for third ranks longer than the others
  // had.
  double Inherited() const;
};

struct RankTimes {
  bool is_read = false;  // Or else it is only known from the waits of others.
  Name host;
  std::optional<int64_t> clock_offset;
  uint64_t clock_error = 0;
  uint64_t cpu = 0, gpu = 0, communication = 0, wait = 0, unexplained = 0, caused_wait = 0;
  uint64_t inferred_wait = 0;  // In communicators whose size is inferred.
  // By the number of members of the collective, or 0 for messages. Only means of like calls
  // compare.
  std::map<uint32_t, Lateness> lateness;

  void Merge(const RankTimes& other);
  // The shares of its lateness that third ranks caused.
  std::map<uint32_t, double> InheritedShares() const;
  // The place where it spent the most time beyond the mean of those that waited, and that time.
  std::optional<std::pair<RowKey, uint64_t>> LargestExtra() const;
};

// Hands the waiting that each rank caused on to the ranks that made it late, and so forth.
std::map<uint32_t, uint64_t> RootWaits(const std::map<uint32_t, RankTimes>& ranks);

// A thread's latest waits of some length.
class RecentWaits {
 public:
  void Add(uint64_t order, uint32_t rank, uint64_t time);

  void AddTo(Approaches& approaches, uint64_t after, std::optional<uint32_t> except) const;

 private:
  struct Wait {
    uint64_t order, time;
    uint32_t rank;
  };
  std::deque<Wait> waits_;
};

}  // namespace gpuprof
