// Records that the reading of one rank leaves for that of another.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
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
      constexpr size_t kMostHeld = 1 << 15;
      by_rank_[rank].push_back(record);
      if (++held_ == kMostHeld) Flush();
    }
    void Flush() {
      for (const auto& [rank, records] : by_rank_) mail_.Add(rank, records);
      by_rank_.clear();
      held_ = 0;
    }

   private:
    RankMail& mail_;
    std::unordered_map<Rank, std::vector<Record>> by_rank_;
    size_t held_ = 0;
  };

  // From any thread, until the first read.
  void Add(Rank rank, std::span<const Record> records) {
    std::string bytes(records.size() * Deltas::kMostBytes, '\0');
    char* cursor = bytes.data();
    Deltas deltas;
    for (const Record& record : records) cursor = deltas.Pack(record, cursor);
    Store(rank, {bytes.data(), cursor});
  }

  // In batches, in no order.
  void Read(Rank rank, const std::function<void(std::span<const Record>)>& visit) const {
    ForEachBatch(rank, [&](std::string bytes) {
      const size_t size = bytes.size();
      bytes.resize(size + Deltas::kMostBytes);
      std::vector<Record> records;
      Deltas deltas;
      for (const char* cursor = bytes.data(); cursor < bytes.data() + size;) {
        cursor = deltas.Unpack(cursor, records.emplace_back());
      }
      visit(records);
    });
  }

  // Fills a Sorter, and sorts it.
  void ReadSorted(Rank rank, auto& sorter) const {
    Read(rank, [&](std::span<const Record> batch) {
      for (const Record& record : batch) sorter.Add(record);
    });
    sorter.Sort();
  }
};

}  // namespace gpuprof
