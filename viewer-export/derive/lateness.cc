#include "viewer-export/derive/lateness.h"

#include <algorithm>
#include <utility>

namespace gpuprof {
namespace {

constexpr size_t kMostRecentWaits = 256;
constexpr int kMostHops = 1024;  // Blame can go round in a circle.

uint64_t Whole(double time) { return static_cast<uint64_t>(std::min(time, 0x1p62)); }

}  // namespace

uint64_t TimeBeforeCalls::TotalEarlierWait() const {
  uint64_t total = 0;
  for (const auto& [rank, time] : earlier_waits) total += time;
  return total;
}

void TimeBeforeCalls::Merge(const TimeBeforeCalls& other) {
  for (const auto& [rank, time] : other.earlier_waits) earlier_waits[rank] += time;
  count += other.count;
  for (const auto& [place, time] : other.times) times[place] += time;
}

void Lateness::Merge(const Lateness& other) {
  late.Merge(other.late);
  early.Merge(other.early);
  wait += other.wait;
}

double Lateness::Inherited() const {
  if (late.count == 0) return 0;
  const double extra =
      1.0 * late.TotalEarlierWait() * early.count / late.count - early.TotalEarlierWait();
  return std::clamp<double>(extra, 0, wait);
}

void RankTotals::Merge(const RankTotals& other) {
  if (other.is_read && (!is_read || other.host < host)) {
    is_read = true;
    host = other.host;
    clock_offset = other.clock_offset;
    clock_error = other.clock_error;
  }
  cpu += other.cpu;
  gpu += other.gpu;
  communication += other.communication;
  wait += other.wait;
  inferred_wait += other.inferred_wait;
  doubtful_wait += other.doubtful_wait;
  for (const auto& [place, time] : other.times) times[place] += time;
  unexplained += other.unexplained;
  caused_wait += other.caused_wait;
  for (const auto& [members, theirs] : other.lateness) lateness[members].Merge(theirs);
}

std::map<Rank, double> RankTotals::InheritedShares() const {
  uint64_t whole = 0;
  for (const auto& [members, kind] : lateness) whole += kind.wait;
  std::map<Rank, double> shares;
  for (const auto& [members, kind] : lateness) {
    const double inherited = kind.Inherited(), earlier_waits = kind.late.TotalEarlierWait();
    if (inherited == 0) continue;
    for (const auto& [rank, time] : kind.late.earlier_waits) {
      shares[rank] += inherited / whole * time / earlier_waits;
    }
  }
  return shares;
}

std::map<Rank, uint64_t> RootWaits(const std::map<Rank, RankTotals>& ranks) {
  std::map<Rank, std::map<Rank, double>> shares;
  std::map<Rank, uint64_t> kept, moving;
  for (const auto& [number, rank] : ranks) {
    shares[number] = rank.InheritedShares();
    moving[number] = rank.caused_wait;
  }
  for (int hop = 0; !moving.empty(); ++hop) {
    for (const auto& [number, time] : std::exchange(moving, {})) {
      uint64_t left = time;
      for (const auto& [earlier, share] : shares[number]) {
        const uint64_t part = hop < kMostHops ? std::min(Whole(share * time), left) : 0;
        if (part != 0) moving[earlier] += part;
        left -= part;
      }
      kept[number] += left;
    }
  }
  return kept;
}

void RecentWaits::Add(uint64_t order, Rank rank, uint64_t time) {
  if (waits_.size() == kMostRecentWaits) waits_.pop_front();
  waits_.push_back({order, time, rank});
}

void RecentWaits::AddTo(TimeBeforeCalls& before, uint64_t after, std::optional<Rank> except) const {
  for (auto wait = waits_.rbegin(); wait != waits_.rend() && wait->order > after; ++wait) {
    if (wait->rank != except) before.earlier_waits[wait->rank] += wait->time;
  }
}

}  // namespace gpuprof
