#include "viewer-export/job/arrivals.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr size_t kMostPagesAtHand = 1024;

}  // namespace

void Arrivals::Merge(const Arrivals& other) {
  if (other.last > last || (other.last == last && other.last_rank < last_rank)) {
    last = other.last;
    last_rank = other.last_rank;
  }
  if (other.absence.Exists() &&
      (!absence.Exists() ||
       std::pair(other.absence.back, absent_rank) > std::pair(absence.back, other.absent_rank))) {
    absence = other.absence;
    absent_rank = other.absent_rank;
  }
  first_to_wait = std::min(first_to_wait, other.first_to_wait);
  first = std::min(first, other.first);
  root = std::max(root, other.root);
  first_to_leave = std::min(first_to_leave, other.first_to_leave);
  count += other.count;
  members = std::max(members, other.members);
}

void ArrivalTable::Writer::Add(CommunicatorId communicator, uint64_t number,
                               const Arrivals& arrival) {
  if (pages_.size() >= kMostPagesAtHand) Flush();
  const auto [found, is_new] = pages_.try_emplace(communicator);
  auto& [index, page] = found->second;
  if (!is_new && index != number / kPageSize) {
    table_.Merge({communicator, index}, page);
    page = {};
  }
  index = number / kPageSize;
  page[number % kPageSize].Merge(arrival);
}

void ArrivalTable::Writer::Flush() {
  for (const auto& [communicator, held] : pages_) {
    table_.Merge({communicator, held.first}, held.second);
  }
  pages_.clear();
}

Arrivals ArrivalTable::Reader::Find(CommunicatorId communicator, uint64_t number) {
  if (pages_.size() >= kMostPagesAtHand) pages_.clear();
  const PageId id{communicator, number / kPageSize};
  const auto [found, is_new] = pages_.try_emplace(id.first);
  auto& [index, page] = found->second;
  if (is_new || index != id.second) {
    index = id.second;
    page = {};
    const auto place = table_.places_.find(id);
    if (place != table_.places_.end()) table_.pages_.Read(place->second, &page, sizeof page);
  }
  return page[number % kPageSize];
}

void ArrivalTable::Merge(PageId id, const Page& page) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = places_.try_emplace(id);
  if (is_new) {
    place->second = pages_.Append(&page, sizeof page);
    return;
  }
  Page merged;
  pages_.Read(place->second, &merged, sizeof merged);
  for (size_t i = 0; i < kPageSize; ++i) merged[i].Merge(page[i]);
  pages_.Write(place->second, &merged, sizeof merged);
}

void ArrivalTable::Merge(const ArrivalTable& other) {
  other.ForEachPage([&](PageId id, const Page& page) { Merge(id, page); });
}

void ArrivalTable::Serialise(Archive& archive) {
  const size_t count = archive.Count(places_.size());
  if (!archive.IsReading()) return ForEachPage([&](PageId id, Page page) { archive(id, page); });
  places_.clear();
  pages_ = {};
  for (size_t i = 0; i < count; ++i) {
    PageId id;
    Page page;
    archive(id, page);
    Merge(id, page);
  }
}

void ArrivalTable::ForEachPage(const std::function<void(PageId, const Page&)>& visit) const {
  Page page;
  for (const auto& [id, place] : places_) {
    pages_.Read(place, &page, sizeof page);
    visit(id, page);
  }
}

}  // namespace gpuprof
