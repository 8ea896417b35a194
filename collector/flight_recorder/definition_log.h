// The definitions that a flight recorder holds, in the order in which they were read, packed as
// varints since there may be millions. One thread at a time. Throws std::bad_alloc.
#pragma once

#include <string>
#include <vector>

#include "collector/flight_recorder/kept_record.h"

namespace gpuprof {

class DefinitionLog {
 public:
  // The references in a definition are into the EntryTable that goes with the log.
  struct Definition {
    KeptRecord record;
    uint32_t context = 0;
  };

  // Removes the definition that `record` replaces. Returns false, and changes nothing, if that one
  // is in fact the later of the two.
  bool MakeWayFor(const KeptRecord& record);
  // Call MakeWayFor first, unless nothing here has the definition's kind, scope and key.
  void Append(Definition definition);

  void ForEach(auto visit) const {
    Definition definition;
    for (size_t offset = 0; offset < bytes_.size();) {
      const bool is_present = bytes_[offset] == kPresent;
      offset = Read(offset, definition);
      if (is_present) visit(definition);
    }
  }

  size_t Bytes() const { return bytes_.size() + sizeof(uint32_t) * slots_.size(); }

 private:
  static constexpr char kRemoved = 0, kPresent = 1;  // The first byte of each definition.

  // Returns the offset of the next definition.
  size_t Read(size_t offset, Definition& definition) const;
  uint32_t& SlotOf(const KeptRecord& record);
  void GrowIndex();

  std::string bytes_;
  // A hash table of the definitions with a key: 1 more than the offset of the latest, or 0.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(64);
  size_t used_slots_ = 0;
};

}  // namespace gpuprof
