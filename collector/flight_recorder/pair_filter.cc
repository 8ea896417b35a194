#include "collector/flight_recorder/pair_filter.h"

#include "collector/flight_recorder/open_events.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// To leave a kind out of this list costs only time.
bool IsFrequentAndUnpaired(Kind kind) {
  return kind == Kind::kMark || kind == Kind::kSample || kind == Kind::kOsCall ||
         kind == Kind::kTensorFree || format::IsGpuOperation(kind) ||
         (kind >= Kind::kEventRecord && kind <= Kind::kThreadWaitedForContext);
}

bool IsPlainPop(format::RecordHeader header) {
  constexpr format::RecordHeader kPop{.kind = Kind::kRangePop};
  return std::bit_cast<uint64_t>(header) == std::bit_cast<uint64_t>(kPop);
}

}  // namespace

// The id is a record's first value, or its second after a stack.
uint64_t PairFilter::IdAt(uint64_t position) const {
  const unsigned fields = HeaderAt(position).fields;
  const size_t before = (fields & Bit(Field::kStack)) != 0 ? 1 : 0;
  return (fields & Bit(Field::kId)) != 0 ? Word(position + 2 + before) : 0;
}

[[gnu::always_inline]] inline uint64_t PairFilter::DomainOfLabel(uint32_t label) {
  if (label == 0) return 0;
  Domain& known = domains_[label % domains_.size()];
  if (known.label != label) known = {label, DomainOf(channel_.dictionary, label)};
  return known.hash;
}

[[gnu::always_inline]] inline bool PairFilter::CancelsBegin(uint64_t position) {
  const Kind kind = HeaderAt(position).kind;
  size_t count = begins_.size();
  while (kind == Kind::kCallEnd && count > 0 &&
         format::IsTransfer(HeaderAt(begins_[count - 1]).kind)) {
    --count;
  }
  if (count == 0) return false;
  const uint64_t begin = begins_[count - 1];
  const Kind begun = HeaderAt(begin).kind;
  // The task is a record's last value.
  const auto task_at = [&](uint64_t at) {
    const format::RecordHeader header = HeaderAt(at);
    return (header.fields & Bit(Field::kTask)) != 0 ? Word(at + header.Words() - 1) : 0;
  };
  const bool is_pair =
      kind == Kind::kRangePop
          ? begun == Kind::kRangePush && task_at(begin) == task_at(position) &&
                DomainOfLabel(HeaderAt(begin).label) == DomainOfLabel(HeaderAt(position).label)
      : kind == Kind::kRangeEnd    ? begun == Kind::kRangeStart && IdAt(begin) == IdAt(position)
      : kind == Kind::kOperatorEnd ? begun == Kind::kOperatorBegin && IdAt(begin) == IdAt(position)
                                   : begun == Kind::kCallBegin;
  if (is_pair) begins_.resize(count - 1);
  return is_pair;
}

std::span<const format::Cursor> PairFilter::Filter(format::ChannelView channel, format::Cursor from,
                                                   uint64_t until) {
  channel_ = channel;
  domains_ = {};
  passed_.clear();
  const auto pass_begins = [&] {
    for (const uint64_t begin : begins_) passed_.push_back({begin, from.tid});
    begins_.clear();
  };
  // The writer spends a good part of its time here, and the compiler cannot keep members in
  // registers while the vectors are written.
  const auto header_at = [ring = channel.ring.data(), mask = channel.ring.size() - 1](uint64_t at) {
    return std::bit_cast<format::RecordHeader>(ring[at & mask]);
  };
  uint64_t records = 0;
  for (uint64_t next = from.position; next < until;) {
    const uint64_t position = next;
    const format::RecordHeader header = header_at(position);
    next += header.Words();
    if (header.kind == format::kOwnerRecord) {
      pass_begins();
      from.tid = Word(position + 1);
      continue;
    }
    ++records;
    switch (header.flags == 0 ? header.kind : Kind::kNone) {
      case Kind::kCallBegin: {
        // Most calls have nothing inside them but their transfers.
        uint64_t after = next, count = 0;
        Kind last = Kind::kTransferStart;
        for (; after < until && format::IsTransfer(last); ++count) {
          const format::RecordHeader inner = header_at(after);
          last = inner.flags == 0 ? inner.kind : Kind::kNone;
          after += inner.Words();
        }
        if (last == Kind::kCallEnd) {
          next = after;
          records += count;
        } else {
          begins_.push_back(position);
        }
        continue;
      }
      case Kind::kRangePush:
        if ((header.fields & Bit(Field::kId)) != 0) break;  // It replaces a RANGE_HELD.
        // Most ranges have nothing inside them.
        if (next < until && IsPlainPop(header_at(next)) &&
            (header.fields & Bit(Field::kTask)) == 0 && DomainOfLabel(header.label) == 0) {
          next += 2;
          ++records;
          continue;
        }
        [[fallthrough]];
      case Kind::kRangeStart:
      case Kind::kTransferStart:
      case Kind::kTransferEnd:
        begins_.push_back(position);
        continue;
      // Of these two, one with a stack matters, since later ones share that.
      case Kind::kOperatorBegin:
        if ((header.fields & Bit(Field::kStack)) != 0) break;
        begins_.push_back(position);
        continue;
      case Kind::kTensorAllocate:
        if ((header.fields & Bit(Field::kStack)) != 0) break;
        continue;
      case Kind::kOperatorEnd:
      case Kind::kRangePop:
      case Kind::kRangeEnd:
      case Kind::kCallEnd:
        if (CancelsBegin(position)) continue;
        break;
      default:
        if (header.flags == 0 && IsFrequentAndUnpaired(header.kind)) continue;
    }
    pass_begins();
    passed_.push_back({position, from.tid});
  }
  pass_begins();
  records_ += records;
  return passed_;
}

}  // namespace gpuprof
