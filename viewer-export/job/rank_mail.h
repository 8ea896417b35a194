// Records that the reading of one rank leaves for that of another.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/base/record_deltas.h"
#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// Batches of bytes, by the rank that they are for.
class RankBatches {
 public:
  bool Has(Rank rank) const { return batches_.contains(rank); }
  // Sends each rank's batches to the member of the team in whose share its traces are.
  void Deliver(std::span<const Traces> shares, Team& team);

 protected:
  void Store(Rank rank, std::string_view bytes);
  void ForEachBatch(Rank rank, const std::function<void(std::string)>& visit) const;

 private:
  struct Batch {
    uint64_t place, size;
  };

  std::string Load(const Batch& batch) const;

  std::mutex mutex_;
  std::map<Rank, std::vector<Batch>> batches_;
  SpillBuffer store_;
};

// A job's records fill a scratch file, so they are packed.
template <typename Record>
class RankMail : public RankBatches {
  using Deltas = RecordDeltas<Record>;

 public:
  // Gathers one thread's records into batches.
  class Writer {
   public:
    explicit Writer(RankMail& mail) : mail_(mail) {}

    void Add(Rank rank, const Record& record) {
      constexpr size_t kMostHeld = 512 << 10;
      auto& [deltas, bytes] = by_rank_[rank];
      std::array<char, Deltas::kMostBytes> packed;
      const size_t size = deltas.Pack(record, packed.data()) - packed.data();
      bytes.append(packed.data(), size);
      if (held_ += size; held_ >= kMostHeld) Flush();
    }
    void Flush() {
      for (const auto& [rank, batch] : by_rank_) mail_.Store(rank, batch.second);
      by_rank_.clear();
      held_ = 0;
    }

   private:
    RankMail& mail_;
    std::map<Rank, std::pair<Deltas, std::string>> by_rank_;
    size_t held_ = 0;
  };

  // Fills a Sorter, and sorts it. All Writers must have flushed.
  void ReadSorted(Rank rank, auto& sorter) const {
    ReadSorted(rank, sorter, [](Record& /*record*/) {});
  }
  // `amend` may change each record first.
  void ReadSorted(Rank rank, auto& sorter, const auto& amend) const {
    ForEachBatch(rank, [&](std::string bytes) {
      const size_t size = bytes.size();
      bytes.resize(size + Deltas::kMostBytes);
      Deltas deltas;
      for (const char *cursor = bytes.data(), *end = cursor + size; cursor < end;) {
        Record& record = *new (sorter.Room()) Record;
        cursor = deltas.Unpack(cursor, record);
        amend(record);
      }
    });
    sorter.Sort();
  }
};

}  // namespace gpuprof
