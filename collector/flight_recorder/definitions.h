// Keeps definitions once their trace frames are discarded, by the rules at DefinitionField in
// trace.proto. What they mean is for their sources and the reader to know.
//
// Definitions are appended to a log, where one with a key removes the earlier one of its kind,
// scope and key. An UNDEFINE ends a scope. Some time later the scope is dropped, unless a
// definition that stays needs it. The log is compacted from time to time, by copying what is left
// to a new one.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <unordered_map>

#include "collector/flight_recorder/definition_log.h"
#include "collector/flight_recorder/entry_table.h"
#include "collector/flight_recorder/kept_frames.h"

namespace gpuprof {

class Definitions {
 public:
  static constexpr size_t kMostBytes = 64 << 20;
  // Events that refer to a scope can come after its end, as may its own definitions, from other
  // channels. So it is kept for this many successors and this long. When room is short, only the
  // time counts.
  static constexpr uint64_t kSuccessorsAfterEnd = 2, kNsAfterEnd = 2'000'000'000;

  explicit Definitions(size_t most_bytes = kMostBytes) : most_bytes_(most_bytes) {}

  // Takes a definition or an UNDEFINE, timed in nanoseconds, with the begins that are part of it.
  // Their dictionaries must stay as they are until EndBatch.
  void Take(KeptRecord record, std::span<const KeptRecord> context);
  void EndBatch() { table_.ForgetSources(); }

  // Adds all that is kept to a successor that is begun at `now`. What is in a context is dated no
  // later than `context_time`. Returns false if there has been too much to keep.
  bool AddTo(KeptFrames& frames, uint64_t now, uint64_t context_time);

  size_t Bytes() const;

 private:
  struct Scope {
    uint64_t ended_at = UINT64_MAX;
    uint64_t successors_before_end = 0;
  };

  bool DropEndedScopes(uint64_t now, uint64_t successors_after_end);
  void Compact();

  const size_t most_bytes_;
  DefinitionLog log_;
  EntryTable table_;
  std::unordered_map<uint64_t, Scope> scopes_;
  uint64_t successors_ = 0;
  size_t compacted_bytes_ = 0;
  size_t offered_bytes_ = 0;  // Since the last compaction, whether or not there was room.
  bool overflowed_ = false;
};

}  // namespace gpuprof
