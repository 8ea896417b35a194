#include "viewer-export/base/notes.h"

#include <fmt/core.h>

#include "viewer-export/base/invariant.h"

namespace gpuprof {

Severity SeverityOf(NoteKind kind) {
  using enum NoteKind;
  switch (kind) {
    case kCopySkipped:
    case kWindowAfterEnd:
    case kNotPacked:
    case kRanksInferred:
    case kEarlyEventsDiscarded:  // As the user asked.
    case kNothingCaptured:
    case kEndsWithoutBegin:  // Whole runs have them: after a fork, or from an unbalanced pop.
      return Severity::kInfo;
    case kProcessGuessed:
    case kRecorderRemark:
    case kNamesTruncated:
    case kSymbolsMissing:
    case kStacksTruncated:
    case kRangesUncut:
    case kAllocationsUnmatched:
    case kGpuClockOff:
    case kGraphCaptureMissing:
    case kNcclUntimed:
    case kWallClockOnly:
    case kClocksInDoubt:
    case kTransfersUnmatched:
    case kCommunicatorSizeInferred:
    case kMatchesInferred:
    case kStepsUnclear:
      return Severity::kImprecise;
    case kFileSkipped:
    case kRanksMissing:
    case kDamage:
    case kRecorderNotice:
    case kEventsDropped:
    case kEndedEarly:
    case kStacksBroken:
    case kBeginsAbandoned:
    case kLaunchesUnreported:
      return Severity::kDataLoss;
  }
  BreakInvariant("every note is of a known kind");
}

void Notes::Add(NoteKind kind, const std::string& text, std::optional<Rank> rank) {
  Note& note = notes_[{text, kind}];
  if (rank) note.ranks.insert(*rank);
}

void Notes::Count(NoteKind kind, const std::string& text, uint64_t count, Rank rank) {
  if (count == 0) return;
  Add(kind, text, rank);
  notes_[{text, kind}].count += count;
}

void Notes::Share(NoteKind kind, const std::string& text, uint64_t part, uint64_t whole,
                  Rank rank) {
  Count(kind, text, part, rank);
  if (part != 0) notes_[{text, kind}].whole += whole;
}

void Notes::Merge(const Notes& other) {
  for (const auto& [key, theirs] : other.notes_) {
    Note& ours = notes_[key];
    ours.ranks.insert(theirs.ranks.begin(), theirs.ranks.end());
    ours.count += theirs.count;
    ours.whole += theirs.whole;
  }
}

void Notes::Serialise(Archive& archive) { archive(notes_); }

std::set<NoteKind> Notes::KindsWith(Severity severity) const {
  std::set<NoteKind> kinds;
  for (const auto& [key, note] : notes_) {
    if (SeverityOf(key.second) == severity) kinds.insert(key.second);
  }
  return kinds;
}

std::vector<std::string> Notes::Lines() const {
  std::vector<std::string> lines;
  for (const auto& [key, note] : notes_) {
    const std::string& text = key.first;
    std::string line = note.ranks.empty() ? text : DescribeRanks(note.ranks) + ": " + text;
    if (note.whole != 0) {
      line += fmt::format(
          ": {:.1f}%", 100.0 * static_cast<double>(note.count) / static_cast<double>(note.whole));
    } else if (note.count != 0) {
      line += fmt::format(": {}", note.count);
    }
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace gpuprof
