#include "collector/flight_recorder/definitions.h"

#include <unordered_set>

#include "collector/flight_recorder/contexts.h"

namespace gpuprof {
namespace {

using format::DefinitionField;
using Definition = DefinitionLog::Definition;

constexpr size_t kLeastWaste = 256 << 10;  // Bytes that are worth reclaiming.
constexpr size_t kBytesPerScope = 56, kTypicalBytes = 48;

// The table's references must fit into a frame of interpreted code.
static_assert(Definitions::kMostBytes / 8 < uint64_t{1}
                                                << (format::kAddressBits - format::kLineBits));

}  // namespace

size_t Definitions::Bytes() const {
  return log_.Bytes() + table_.Bytes() + kBytesPerScope * scopes_.size();
}

void Definitions::Take(KeptRecord record, std::span<const KeptRecord> context) {
  // Each compaction waits for new bytes in proportion to its own cost.
  if (offered_bytes_ > std::min(compacted_bytes_ + kLeastWaste, most_bytes_ / 8)) {
    const bool is_short = Bytes() > most_bytes_ / 4 * 3;
    DropEndedScopes(record.time, is_short ? 0 : kSuccessorsAfterEnd);
    Compact();
  }
  const uint64_t scope = record.Get(DefinitionField::kScope);
  const bool ends = record.header.kind == format::Kind::kUndefine;
  // Even without room for the new definition, the old one must go: it is no longer true.
  if ((ends && scope == 0) || !log_.MakeWayFor(record)) return;
  const size_t bytes = Bytes();
  if (bytes >= most_bytes_) {
    offered_bytes_ += kTypicalBytes;
    const auto known = scopes_.find(scope);
    const bool frees_room = ends && known != scopes_.end() && known->second.ended_at == UINT64_MAX;
    overflowed_ |= !ends;
    if (!frees_room) return;
  }
  if (scope != 0) {
    Scope& state = scopes_[scope];
    if (ends) state = {record.time, successors_};
  }
  table_.Keep(record);
  log_.Append({record, InternContext(table_, context)});
  offered_bytes_ += Bytes() - bytes;
}

// Returns whether it dropped any scope. The definitions stay in the log until it is compacted.
bool Definitions::DropEndedScopes(uint64_t now, uint64_t successors_after_end) {
  std::unordered_set<uint64_t> expired;
  for (const auto& [id, scope] : scopes_) {
    if (scope.ended_at < now && now - scope.ended_at >= kNsAfterEnd &&
        successors_ - scope.successors_before_end >= successors_after_end) {
      expired.insert(id);
    }
  }
  if (expired.empty()) return false;

  std::vector<uint64_t> needed;
  std::unordered_multimap<uint64_t, uint64_t> needs_of_expired;
  std::pair<uint64_t, uint64_t> previous;
  log_.ForEach([&](const Definition& definition) {
    const KeptRecord& record = definition.record;
    const std::pair need(record.Get(DefinitionField::kScope), record.Get(DefinitionField::kNeeds));
    if (need.second == 0 || std::exchange(previous, need) == need) return;
    if (expired.contains(need.first)) {
      needs_of_expired.insert(need);
    } else {
      needed.push_back(need.second);
    }
  });
  while (!needed.empty()) {
    const uint64_t id = needed.back();
    needed.pop_back();
    if (expired.erase(id) == 0) continue;
    for (auto [need, end] = needs_of_expired.equal_range(id); need != end; ++need) {
      needed.push_back(need->second);
    }
  }
  for (const uint64_t id : expired) scopes_.erase(id);
  return !expired.empty();
}

void Definitions::Compact() {
  const DefinitionLog old_log = std::exchange(log_, {});
  const EntryTable old_table = std::exchange(table_, {});
  ContextCopier contexts(old_table, table_);
  old_log.ForEach([&](const Definition& definition) {
    const uint64_t scope = definition.record.Get(DefinitionField::kScope);
    if (scope != 0 && !scopes_.contains(scope)) return;
    KeptRecord record = old_table.Resolve(definition.record);
    table_.Keep(record);
    log_.Append({record, contexts.Copy(definition.context)});
  });
  table_.ForgetSources();
  compacted_bytes_ = Bytes();
  offered_bytes_ = 0;
}

bool Definitions::AddTo(KeptFrames& frames, uint64_t now, uint64_t context_time) {
  if (DropEndedScopes(now, kSuccessorsAfterEnd)) Compact();
  ++successors_;
  ContextPlayer contexts(table_, frames);
  log_.ForEach([&](const Definition& definition) {
    KeptRecord record = table_.Resolve(definition.record);
    if ((record.header.flags & format::RecordHeader::kInContext) != 0) {
      record.time = std::min(record.time, context_time);
      contexts.Enter(record.tid, definition.context, record.time);
    }
    frames.Add(record);
  });
  contexts.LeaveAll(context_time);
  return !overflowed_;
}

}  // namespace gpuprof
