// What the user must know about the input, beside the results.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/rank.h"

namespace gpuprof {

enum class Severity : uint8_t {
  kInfo,       // The results are whole and exact.
  kImprecise,  // The events are all there, but some are less well named, placed or matched.
  kDataLoss,   // Events that should have been recorded are missing from the totals.
};

// Code decides by these. A note's text is only for people.
enum class NoteKind : uint8_t {
  // Of files and runs.
  kFileSkipped,
  kCopySkipped,
  kRanksMissing,
  kWindowAfterEnd,
  kDamage,
  kProcessGuessed,
  kNotPacked,
  kRanksInferred,
  // Of the recording.
  kRecorderNotice,
  kRecorderRemark,
  kEventsDropped,
  kNamesTruncated,
  kEndedEarly,
  kEarlyEventsDiscarded,
  kNothingCaptured,
  // Of stacks.
  kSymbolsMissing,
  kStacksTruncated,
  kStacksBroken,
  // Of the joins.
  kEndsWithoutBegin,
  kBeginsAbandoned,
  kRangesUncut,
  kAllocationsUnmatched,
  kLaunchesUnreported,
  kGpuClockOff,
  kGraphCaptureMissing,
  kNcclUntimed,
  // Of the comparison of ranks.
  kWallClockOnly,
  kClocksInDoubt,
  kTransfersUnmatched,
  kCommunicatorSizeInferred,
  kMatchesInferred,
  // Of steps.
  kStepsUnclear,
};

Severity SeverityOf(NoteKind kind);

// The same note from many ranks becomes one line.
class Notes {
 public:
  void Add(NoteKind kind, const std::string& text, std::optional<Rank> rank = std::nullopt);
  // Reads "text: count", summed over processes. A count of 0 adds nothing.
  void Count(NoteKind kind, const std::string& text, uint64_t count, Rank rank);
  // Reads "text: 12.5%", of the sums over the processes that have the note.
  void Share(NoteKind kind, const std::string& text, uint64_t part, uint64_t whole, Rank rank);
  void Merge(const Notes& other);
  void Serialise(Archive& archive);

  std::set<NoteKind> KindsWith(Severity severity) const;
  // In an order that does not depend on which file was read first. Not escaped.
  std::vector<std::string> Lines() const;

 private:
  struct Note {
    std::set<Rank> ranks;
    uint64_t count = 0, whole = 0;
  };
  std::map<std::pair<std::string, NoteKind>, Note> notes_;
};

}  // namespace gpuprof
