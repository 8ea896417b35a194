// Pairs the format's begins and ends on their way to the trace, and keeps the begins that are still
// open, so that a successor can repeat them. Each sort of event is paired as the reader pairs it:
// - A pop ends its thread's latest push in the same domain.
// - Calls nest on their thread. A call's transfers are kept with it, until it ends.
// - Started ranges, held ranges and operators are paired by id. Their halves may be on different
//   channels, so whichever is read first waits for the other.
// - A blocked thread's stack is kept until the thread is unblocked.
//
// Records come in *batches*, each from one channel, and refer to that channel's dictionary. What is
// still open at a batch's end is copied to an EntryTable, since the dictionary will be reused.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <map>
#include <vector>

#include "collector/flight_recorder/entry_table.h"
#include "collector/flight_recorder/kept_frames.h"

namespace gpuprof {

// A hash of the domain in a range's label, or 0 for the default domain.
uint64_t DomainOf(KeptRecord::Dictionary labels, uint32_t reference);

class OpenEvents {
 public:
  // The record's time is in nanoseconds. Its dictionary must stay as it is until EndBatch.
  void Take(const KeptRecord& record);
  // Most begins end within their batch, so only now are the labels and stacks of the rest copied.
  void EndBatch();

  // The begins of the ranges and operators that a thread is in, oldest first, each operator with
  // its stack. Valid until the next call of any method.
  std::span<const KeptRecord> ContextOf(uint32_t tid);

  // The time of the oldest begin, or the largest number.
  uint64_t OldestTime();

  // Adds all that is open, oldest first. Returns false if there has been too much to keep.
  bool AddTo(KeptFrames& frames, uint64_t read_until);

 private:
  using Key = std::pair<format::Kind, uint64_t>;
  struct Item {
    KeptRecord record;
    uint64_t order;
    uint64_t domain = 0;  // A hash, for a pushed range.
  };
  struct Thread {
    std::vector<Item> ranges;
    std::vector<Item> calls;  // Each call is followed by its transfers.
    // The ranges that the thread started and the operators that it is in. Some may have ended on
    // another thread.
    std::vector<Key> begun;
    KeptRecord stack_holder;  // The record whose stack an operator without one shares.
    bool is_in_batch = false;
    uint64_t gone_by = UINT64_MAX;  // When it was found to have ended.
  };

  Thread& ThreadOf(uint32_t tid);
  void Push(const KeptRecord& record);
  void Pop(const KeptRecord& record);
  void TakeInCall(const KeptRecord& record);
  void BeginOperator(KeptRecord record);
  void EndOperator(const KeptRecord& record);
  bool Set(Key key, const KeptRecord& record);
  bool Pair(Key key, const KeptRecord& record);
  void ForEachItem(auto visit);
  void Compact();
  void ForgetEndedThreads(uint64_t read_until);

  std::map<uint32_t, Thread> threads_;
  std::map<Key, Item> keyed_;
  std::vector<Key> new_keys_;
  std::vector<uint32_t> threads_in_batch_;
  std::vector<KeptRecord> context_;
  EntryTable table_;
  size_t compacted_bytes_ = 0;
  uint64_t count_ = 0;
  bool overflowed_ = false;
};

}  // namespace gpuprof
