#include "viewer-export/job/shared_gpu.h"

namespace gpuprof {

void SharedGpu::AddWork(int64_t start, int64_t end, uint32_t rank) {
  known_.Add(start, end);
  // What is known beyond the start of this operation is one unbroken stretch.
  const auto known_until = [&](int64_t time) { return known_.time - (known_.until - time); };
  if (count_ == 0) known_before_ = known_until(start);

  if (count_ == 0 || (start >= busy_.until && start > unstored_.back().start)) {
    if (unstored_.size() == kBlockPeriods) Store();
    unstored_.push_back({start, end, busy_.time, rank});
    ++count_;
  }
  busy_.Add(start, end);
  unstored_.back().end = busy_.until;
  span_ = known_until(busy_.until) - known_before_;
}

void SharedGpu::Finish() {
  if (!unstored_.empty()) Store();
  unstored_.shrink_to_fit();
}

void SharedGpu::Store() {
  blocks_.push_back(
      {unstored_[0].start, store_->Append(unstored_.data(), unstored_.size() * sizeof(Period))});
  unstored_.clear();
}

void SharedGpu::Cursor::Load(size_t block) {
  if (block == block_) return;
  periods_.resize(std::min(kBlockPeriods, gpu_->count_ - block * kBlockPeriods));
  gpu_->store_->Read(gpu_->blocks_[block].place, periods_.data(), periods_.size() * sizeof(Period));
  block_ = block;
}

size_t SharedGpu::Cursor::CountBefore(int64_t time) {
  const std::vector<Block>& blocks = gpu_->blocks_;
  const size_t begun = std::ranges::lower_bound(blocks, time, {}, &Block::start) - blocks.begin();
  if (begun == 0) return 0;
  Load(begun - 1);
  const auto later = std::ranges::lower_bound(periods_, time, {}, &Period::start);
  return block_ * kBlockPeriods + (later - periods_.begin());
}

const SharedGpu::Period* SharedGpu::Cursor::At(size_t index) {
  if (index >= gpu_->count_) return nullptr;
  Load(index / kBlockPeriods);
  return &periods_[index % kBlockPeriods];
}

uint64_t SharedGpu::Cursor::BusyUntil(int64_t time) {
  const size_t earlier = CountBefore(time);
  if (earlier == 0) return 0;
  const Period& latest = *At(earlier - 1);
  return latest.busy_before + (std::min(time, latest.end) - latest.start);
}

uint64_t SharedGpu::Cursor::BusyBetween(int64_t from, int64_t to) {
  if (from >= to) return 0;
  const uint64_t before = BusyUntil(from);
  return BusyUntil(to) - before;
}

int64_t SharedGpu::Cursor::IdleSince(int64_t time, uint32_t rank) {
  const size_t earlier = CountBefore(time);
  if (earlier == 0) return time;
  const int64_t since = At(earlier - 1)->end;
  const Period* next = At(earlier);
  return next != nullptr && next->start == time && next->rank == rank ? since : time;
}

}  // namespace gpuprof
