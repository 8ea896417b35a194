// When the ranks of a job came to each collective. Its size does not depend on their number.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <unordered_map>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/job/presence.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// Of one collective, over the ranks that recorded it.
struct Arrivals {
  CommonTime first = CommonTime::kMax, last = CommonTime::kMin, root = CommonTime::kMin;
  CommonTime first_to_leave = CommonTime::kMax;  // Of those whose call completed it.
  Rank last_rank{};
  uint32_t count = 0, members = 0;
  // Of a non-blocking collective: when the first began to wait for it, and the absence of the last
  // to come back to it.
  CommonTime first_to_wait = CommonTime::kMax;
  Absence absence{};
  Rank absent_rank{};

  void Merge(const Arrivals& other);
};

class ArrivalTable {
 public:
  static constexpr size_t kPageSize = 32;
  using Page = std::array<Arrivals, kPageSize>;
  using PageId = std::pair<CommunicatorId, uint64_t>;  // With the number over kPageSize.

  // A rank takes each communicator's collectives in order, so these keep one page of each at hand.
  class Writer {
   public:
    explicit Writer(ArrivalTable& table) : table_(table) {}
    void Add(CommunicatorId communicator, uint64_t number, const Arrivals& arrival);
    void Flush();

   private:
    ArrivalTable& table_;
    std::unordered_map<CommunicatorId, std::pair<uint64_t, Page>> pages_;
  };
  class Reader {
   public:
    explicit Reader(const ArrivalTable& table) : table_(table) {}
    Arrivals Find(CommunicatorId communicator, uint64_t number);

   private:
    const ArrivalTable& table_;
    std::unordered_map<CommunicatorId, std::pair<uint64_t, Page>> pages_;
  };

  // From any thread, until the first read.
  void Merge(PageId id, const Page& page);
  void ForEachPage(const std::function<void(PageId, const Page&)>& visit) const;
  void Merge(const ArrivalTable& other);
  void Serialise(Archive& archive);

 private:
  std::mutex mutex_;
  std::map<PageId, uint64_t> places_;
  SpillBuffer pages_;
};

}  // namespace gpuprof
