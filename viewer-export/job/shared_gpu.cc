#include "viewer-export/job/shared_gpu.h"

namespace gpuprof {

void SharedGpu::AddWork(RunTime start, RunTime end, Rank rank) {
  known_.Add(start, end);
  // What is known beyond the start of this operation is one unbroken stretch.
  const auto known_until = [&](RunTime time) { return known_.length - (known_.until - time); };
  if (count_ == 0) known_before_ = known_until(start);

  if (count_ == 0 || (start >= busy_.until && start > unstored_.back().start)) {
    if (unstored_.size() == kBlockPeriods) Store();
    unstored_.push_back({start, end, rank});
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

void SharedGpu::Cursor::Seek(RunTime time) {
  const std::vector<Block>& blocks = gpu_->blocks_;
  const size_t begun = std::ranges::lower_bound(blocks, time, {}, &Block::start) - blocks.begin();
  index_ = 0;
  if (begun == 0) return;
  Load(begun - 1);
  const auto later = std::ranges::lower_bound(periods_, time, {}, &Period::start);
  index_ = block_ * kBlockPeriods + (later - periods_.begin()) - 1;
}

const SharedGpu::Period* SharedGpu::Cursor::Front() {
  if (index_ >= gpu_->count_) return nullptr;
  Load(index_ / kBlockPeriods);
  return &periods_[index_ % kBlockPeriods];
}

}  // namespace gpuprof
