// A dictionary, laid out as a channel's, that holds once each label and stack of the records that
// outlast their channel's dictionary. It only grows: to reclaim room, keep what is still wanted in
// a new one. One thread at a time. Throws std::bad_alloc.
#pragma once

#include <vector>

#include "collector/flight_recorder/kept_record.h"

namespace gpuprof {

class EntryTable {
 public:
  // Copies the record's label and stack here, unless they are here already.
  void Keep(KeptRecord& record);
  // Call before any dictionary that Keep has copied from changes.
  void ForgetSources() { copies_.Clear(); }

  // The record with this table named as its dictionary, until the table next changes.
  KeptRecord Resolve(KeptRecord record) const;

  // For entries of other kinds. Returns a reference, which is the same for equal words.
  uint32_t Intern(std::span<const uint64_t> words);
  const uint64_t* At(uint32_t reference) const { return &words_[reference]; }

  size_t Bytes() const { return 8 * words_.size() + kIndexBytesPerEntry * entries_; }

 private:
  static constexpr size_t kIndexBytesPerEntry = 52;  // What an IndexMap takes on average.

  uint32_t Intern(format::Entry entry);
  uint32_t CopyText(KeptRecord::Dictionary from, uint64_t reference);
  uint32_t CopyStack(KeptRecord::Dictionary from, uint64_t reference);

  std::vector<uint64_t> words_;
  size_t entries_ = 0;
  format::IndexMap by_hash_;
  format::IndexMap copies_;  // By the original's address.
};

}  // namespace gpuprof
