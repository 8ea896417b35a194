// The ranges and operators that were open around a definition. A *context* is a reference into an
// EntryTable, or 0 for none: the innermost begin and the context around that. Times and ids are
// left out, so that definitions from one place share a context. One thread at a time. Throws
// std::bad_alloc.
#pragma once

#include <map>
#include <vector>

#include "collector/flight_recorder/entry_table.h"
#include "collector/flight_recorder/kept_frames.h"

namespace gpuprof {

// `begins` are oldest first.
uint32_t InternContext(EntryTable& table, std::span<const KeptRecord> begins);

// Copies contexts from one table to another.
class ContextCopier {
 public:
  ContextCopier(const EntryTable& from, EntryTable& to) : from_(from), to_(to) {}
  uint32_t Copy(uint32_t context);

 private:
  const EntryTable& from_;
  EntryTable& to_;
  format::IndexMap copies_;
};

// Writes the begins and ends that take threads from one context to the next.
class ContextPlayer {
 public:
  ContextPlayer(const EntryTable& table, KeptFrames& frames) : table_(table), frames_(frames) {}

  void Enter(uint32_t tid, uint32_t context, uint64_t time);
  void LeaveAll(uint64_t time);

 private:
  struct Level {
    uint32_t context;
    uint64_t id;
  };

  const EntryTable& table_;
  KeptFrames& frames_;
  std::map<uint32_t, std::vector<Level>> threads_;  // Outermost first.
  std::vector<uint32_t> wanted_;
  uint64_t next_id_ = UINT64_MAX;  // Ids count down, away from those that events really have.
};

}  // namespace gpuprof
