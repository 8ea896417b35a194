// Follows the records on their way to the trace, and keeps those that still matter once their
// frames are discarded: names, begins that have not ended, unfinished requests, each thread's
// latest collective, and the latest capture. For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "collector/format/frame_builder.h"

namespace gpuprof {

class LastingEvents {
 public:
  // Takes the records from `from` to `until`, which a FrameBuilder has accepted.
  void Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
              const format::ClockMap& clock);

  // Adds all that lasts, oldest first. Returns false if there was too much to keep.
  bool AddTo(format::FrameBuilder& builder);

 private:
  using Key = std::pair<format::Kind, uint64_t>;
  // A channel of one record, with its time in nanoseconds.
  struct Copy {
    std::array<uint64_t, 32> ring{};
    std::vector<uint64_t> dictionary;
    uint64_t words = 0;
  };
  // Most records end within their batch, so only those that outlast it are copied.
  struct Item {
    uint64_t order, tid, position;
    uint64_t detail;  // A range's domain, a capture's number, or a transfer's key in requests_.
    format::Kind kind;
    std::shared_ptr<const Copy> copy;
  };
  // A TRANSFER_START that is to outlast its call.
  struct Started {
    Item transfer;
    std::optional<Item> call;  // Has the name, for MPI.
  };
  // Requests with the same communicator, peer and tag, or one collective.
  struct Requests {
    std::optional<Started> latest;
    int64_t count = 0;  // Negative where an end, on another thread, was read before its start.
  };
  struct Thread {
    std::vector<Item> ranges;
    std::vector<Item> calls;  // Each followed by its transfers.
    std::optional<Started> collective;
    bool was_gone = false;
  };
  class Record;

  void Take(const Record& record, Item item, Thread& thread);
  void TakeTransfer(const Record& record, Item& item, Thread& thread);
  static void AddKept(const Started& started, uint64_t unfinished, format::FrameBuilder& builder);
  void Set(Key key, Item item);
  void Pair(Key key, Item item);
  void CopyNewItems(Thread& thread, format::ChannelView channel, const format::ClockMap& clock);
  void ForgetEndedThreads();

  std::map<uint64_t, Thread> threads_;
  std::map<Key, Item> keyed_;
  std::vector<Key> new_keys_;
  std::map<uint64_t, Requests> requests_;
  std::vector<uint64_t> new_requests_;
  uint64_t count_ = 0;
  bool overflowed_ = false;
};

}  // namespace gpuprof
