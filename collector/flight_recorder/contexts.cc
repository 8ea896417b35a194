#include "collector/flight_recorder/contexts.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// An entry is the outer context, the begin's RecordHeader, and its values.
uint32_t Extend(EntryTable& table, uint32_t outer, KeptRecord begin) {
  // kCount and kPeer only say that the range was held between captures.
  for (const Field field : {Field::kId, Field::kCount, Field::kPeer}) begin.Remove(field);
  table.Keep(begin);
  std::array<uint64_t, 2 + format::kMaxFields> words{outer, std::bit_cast<uint64_t>(begin.header)};
  size_t size = 2;
  begin.ForEachValue([&](uint64_t value) { words[size++] = value; });
  return table.Intern({words.data(), size});
}

uint32_t OuterOf(const EntryTable& table, uint32_t context) { return *table.At(context); }

KeptRecord BeginOf(const EntryTable& table, uint32_t context) {
  const uint64_t* words = table.At(context) + 1;
  KeptRecord begin{.header = std::bit_cast<format::RecordHeader>(*words++)};
  begin.ForEachValue([&](uint64_t& value) { value = *words++; });
  return table.Resolve(begin);
}

// A pop keeps its push's label, which has the domain.
KeptRecord EndOf(KeptRecord begin) {
  const Kind kind = begin.header.kind;
  begin.header = kind == Kind::kRangePush
                     ? format::RecordHeader{.kind = Kind::kRangePop, .label = begin.header.label}
                     : format::RecordHeader{.kind = kind == Kind::kRangeStart ? Kind::kRangeEnd
                                                                              : Kind::kOperatorEnd};
  return begin;
}

}  // namespace

uint32_t InternContext(EntryTable& table, std::span<const KeptRecord> begins) {
  uint32_t context = 0;
  for (const KeptRecord& begin : begins) context = Extend(table, context, begin);
  return context;
}

uint32_t ContextCopier::Copy(uint32_t context) {
  std::vector<uint32_t> missing;  // Innermost first.
  for (; context != 0 && copies_.At(context) == 0; context = OuterOf(from_, context)) {
    missing.push_back(context);
  }
  uint32_t copy = context != 0 ? copies_.At(context) : 0;
  for (; !missing.empty(); missing.pop_back()) {
    copy = copies_.At(missing.back()) = Extend(to_, copy, BeginOf(from_, missing.back()));
  }
  return copy;
}

void ContextPlayer::Enter(uint32_t tid, uint32_t context, uint64_t time) {
  const auto write = [&](KeptRecord record, uint64_t id) {
    const Kind kind = record.header.kind;
    if (kind != Kind::kRangePush && kind != Kind::kRangePop) record.Set(Field::kId, id);
    record.tid = tid;
    record.time = time;
    frames_.Add(record);
  };
  std::vector<Level>& levels = threads_[tid];
  wanted_.clear();
  for (; context != 0; context = OuterOf(table_, context)) wanted_.push_back(context);
  size_t shared = 0;
  while (shared < levels.size() && !wanted_.empty() && levels[shared].context == wanted_.back()) {
    ++shared;
    wanted_.pop_back();
  }
  for (; levels.size() > shared; levels.pop_back()) {
    write(EndOf(BeginOf(table_, levels.back().context)), levels.back().id);
  }
  for (; !wanted_.empty(); wanted_.pop_back()) {
    levels.push_back({wanted_.back(), next_id_--});
    write(BeginOf(table_, levels.back().context), levels.back().id);
  }
}

void ContextPlayer::LeaveAll(uint64_t time) {
  for (const auto& [tid, levels] : threads_) Enter(tid, 0, time);
}

}  // namespace gpuprof
