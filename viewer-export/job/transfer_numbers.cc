#include "viewer-export/job/transfer_numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

#include "viewer-export/job/clock_alignment.h"
#include "viewer-export/job/transfer_log.h"

namespace gpuprof {
namespace {

// By how much two sides may seem to miss each other: for clocks that were read differently, and for
// those that drift apart.
constexpr int64_t kMissAllowed = 50'000;
constexpr double kDriftAllowed = 1e-4;

// A communicator and, for messages, their sender and receiver.
using Channel = std::tuple<CommunicatorId, std::optional<Rank>, std::optional<Rank>>;

struct TransferSide {
  RunTime start, end;
  uint32_t trace, index;  // Where its number goes.
  bool is_synchronising;
};
using Sides = std::vector<TransferSide>;  // Of one rank, in order of their starts.

// For each side of one rank, the index of its counterpart among another's, or kUnpaired.
using Counterparts = std::vector<size_t>;
constexpr size_t kUnpaired = SIZE_MAX;

struct UnnumberedTransfers {
  std::map<Channel, Sides> channels;
  uint64_t count = 0;
};

class SideGatherer : public Observer {
 public:
  SideGatherer(Rank rank, uint32_t trace) : rank_(rank), trace_(trace) {}

  void OnCommunication(const Communication& communication) override {
    for (const Transfer& transfer : communication.transfers) {
      const uint64_t number = transfer.number.value_or(0);
      // The trace counts them from 1, so a number far ahead is damage.
      if (!transfer.label->unnumbered || number == 0 || number > found.count + kMostAhead) continue;
      found.count = std::max(found.count, number);
      if (!transfer.IsCollective() && !transfer.peer) continue;
      Channel channel{transfer.label->communicator, std::nullopt, std::nullopt};
      if (transfer.IsSend()) channel = {transfer.label->communicator, rank_, transfer.peer};
      if (transfer.IsReceive()) channel = {transfer.label->communicator, transfer.peer, rank_};
      found.channels[channel].push_back({communication.call.Start(), communication.call.end, trace_,
                                         static_cast<uint32_t>(number - 1),
                                         transfer.IsSynchronising()});
    }
  }

  UnnumberedTransfers found;

 private:
  static constexpr uint64_t kMostAhead = 1 << 20;

  Rank rank_;
  uint32_t trace_;
};

bool Meet(const TransferSide& theirs, const TransferSide& own, int64_t offset, int64_t slack) {
  return own.start + offset <= theirs.end + slack && theirs.start <= own.end + offset + slack;
}

// What to add to the own clock, if the sides of two lists of one length go together.
int64_t MedianOffset(std::span<const TransferSide> theirs, std::span<const TransferSide> own) {
  std::vector<int64_t> offsets(own.size());
  for (size_t i = 0; i < own.size(); ++i) offsets[i] = theirs[i].end - own[i].end;
  std::ranges::nth_element(offsets, offsets.begin() + offsets.size() / 2);
  return offsets[offsets.size() / 2];
}

// Only a synchronising collective must have all its members in it at once.
bool FitInOrder(const Sides& theirs, const Sides& own, bool share_clock) {
  if (theirs.size() != own.size()) return false;
  const int64_t offset = share_clock ? 0 : MedianOffset(theirs, own);
  const RunTime middle = own[own.size() / 2].end;
  for (size_t i = 0; i < own.size(); ++i) {
    const double drift = share_clock ? 0 : kDriftAllowed * std::abs(own[i].end - middle);
    if (theirs[i].is_synchronising && own[i].is_synchronising &&
        !Meet(theirs[i], own[i], offset, kMissAllowed + static_cast<int64_t>(drift))) {
      return false;
    }
  }
  return true;
}

// The members of a collective leave it together, so sides are paired whose ends are nearest.
Counterparts PairInTime(const Sides& theirs, const Sides& own, int64_t offset, bool share_clock) {
  Counterparts pairs(own.size(), kUnpaired);
  const auto distance = [&](size_t i, size_t j) {
    return i < theirs.size() && j < own.size() ? std::abs(theirs[i].end - (own[j].end + offset))
                                               : INT64_MAX;
  };
  for (size_t i = 0, j = 0; i < theirs.size() && j < own.size();) {
    const int64_t here = distance(i, j);
    if (here <= distance(i + 1, j) && here <= distance(i, j + 1) &&
        Meet(theirs[i], own[j], offset, 0)) {
      // Following the ends a little at a time keeps up with drift.
      const int64_t lag = theirs[i].end - (own[j].end + offset);
      if (!share_clock) offset += std::clamp(lag, -kMissAllowed, kMissAllowed) / 4;
      pairs[j++] = i++;
    } else {
      ++(theirs[i].end < own[j].end + offset ? i : j);
    }
  }
  return pairs;
}

size_t CountPaired(const Counterparts& pairs) {
  return pairs.size() - std::ranges::count(pairs, kUnpaired);
}

// `theirs` is no shorter than `own`. Returns whether they go together in order.
bool PairSides(const Sides& theirs, const Sides& own, bool share_clock, Counterparts& pairs) {
  if (FitInOrder(theirs, own, share_clock)) {
    pairs.resize(own.size());
    for (size_t i = 0; i < own.size(); ++i) pairs[i] = i;
    return true;
  }
  // The wall clocks are right, or else the two began or ended recording at the same transfer. A job
  // that repeats itself fits nearly as well a step apart, so the wall clocks are given up only for
  // a far better fit.
  pairs = PairInTime(theirs, own, 0, share_clock);
  if (share_clock) return false;
  const size_t by_wall_clock = CountPaired(pairs);
  for (const auto part :
       {std::span(theirs).first(own.size()), std::span(theirs).last(own.size())}) {
    Counterparts other = PairInTime(theirs, own, MedianOffset(part, own), false);
    if (CountPaired(other) > std::max(2 * by_wall_clock, CountPaired(pairs)))
      pairs = std::move(other);
  }
  return false;
}

}  // namespace

void InferTransferNumbers(std::span<Trace> traces, Notes& notes, Team& team) {
  if (std::ranges::none_of(traces, [](const Trace& one) { return one.process.IsImported(); }))
    return;
  std::vector<UnnumberedTransfers> found = team.Map(traces.size(), [&](size_t i) {
    SideGatherer gatherer(traces[i].process.rank, i);
    ReadTransfers(traces[i], gatherer);
    return std::move(gatherer.found);
  });
  // The windows of a rank make one list.
  std::map<Channel, std::map<Rank, Sides>> channels;
  std::vector<std::vector<uint64_t>> numbers(traces.size());
  for (size_t i = 0; i < traces.size(); ++i) {
    numbers[i].resize(found[i].count);
    for (const auto& [channel, sides] : std::exchange(found[i].channels, {})) {
      Sides& all = channels[channel][traces[i].process.rank];
      all.insert(all.end(), sides.begin(), sides.end());
    }
  }

  bool any_in_order = false, any_in_time = false;
  for (auto& [channel, ranks] : channels) {
    const Sides* longest = nullptr;
    for (auto& [rank, sides] : ranks) {
      std::ranges::stable_sort(sides, {}, &TransferSide::start);
      if (longest == nullptr || sides.size() > longest->size()) longest = &sides;
    }
    // Far above the numbers that a file may state for the communicator's other transfers.
    constexpr uint64_t kFirstNumber = uint64_t{1} << 40;
    uint64_t spare = kFirstNumber + longest->size();
    for (const auto& [rank, sides] : ranks) {
      const bool share_clock = ShareClock(traces[sides[0].trace], traces[longest->front().trace]);
      Counterparts pairs;
      const bool is_in_order = PairSides(*longest, sides, share_clock, pairs);
      if (&sides != longest) (is_in_order ? any_in_order : any_in_time) = true;
      for (size_t i = 0; i < sides.size(); ++i) {
        numbers[sides[i].trace][sides[i].index] =
            pairs[i] != kUnpaired ? kFirstNumber + pairs[i] : spare++;
      }
    }
  }
  for (size_t i = 0; i < traces.size(); ++i) {
    traces[i].inferred_numbers = std::make_shared<std::vector<uint64_t>>(std::move(numbers[i]));
  }
  if (!any_in_order && !any_in_time) return;
  notes.Add(
      NoteKind::kMatchesInferred,
      fmt::format("the recording does not number its collectives, so their matches across "
                  "ranks are inferred from their {} (see `inferred_wait_ns`)",
                  any_in_time ? "times, since the ranks did not record the same ones" : "order"));
}

}  // namespace gpuprof
