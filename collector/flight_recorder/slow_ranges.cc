#include "collector/flight_recorder/slow_ranges.h"

#include "collector/flight_recorder/open_events.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// Ranges that a program never ends would otherwise pile up.
constexpr size_t kMostOpen = 1 << 15;

bool MayMatter(Kind kind) {
  return kind == Kind::kRangePush || kind == Kind::kRangePop || kind == Kind::kRangeStart ||
         kind == Kind::kRangeEnd || kind == Kind::kOperatorBegin || kind == Kind::kOperatorEnd ||
         kind == Kind::kGap || kind == Kind::kThreadEnd;
}

// An N in `wanted` also stands for a number, as it does in reports.
bool IsNamed(std::string_view name, std::string_view wanted) {
  for (const char letter : wanted) {
    const size_t digits = letter == 'N' ? name.find_first_not_of("0123456789") : 0;
    if (name.empty() || (digits == 0 && name[0] != letter)) return false;
    name.remove_prefix(std::clamp<size_t>(digits, 1, name.size()));
  }
  return name.empty();
}

}  // namespace

void SlowRanges::Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
                        const format::ClockMap& clock) {
  const auto word = [&](uint64_t at) { return channel.ring[at & (channel.ring.size() - 1)]; };
  labels_ = {};
  format::ClockSegment segment;
  while (from.position < until) {
    const auto header = std::bit_cast<format::RecordHeader>(word(from.position));
    if (header.kind == format::kOwnerRecord) {
      from.tid = word(from.position + 1);
    } else if (header.flags == 0 && MayMatter(header.kind)) {
      KeptRecord record = KeptRecord::At(channel, from.position, from.tid);
      if (!segment.Covers(record.time)) segment = clock.SegmentAt(record.time);
      record.time = segment.ToNs(record.time);
      Take(record);
    }
    from.position += header.Words();
  }
}

const SlowRanges::Label& SlowRanges::LabelOf(const KeptRecord& record) {
  const uint32_t reference = record.header.label;
  Label& label = labels_[reference % labels_.size()];
  if (label.reference == reference) return label;
  const auto entry = format::EntryAt(record.labels, reference);
  const std::string_view name = entry ? entry->bytes.substr(0, entry->name_size) : "";
  label = {reference, IsNamed(name, rule_.name), DomainOf(record.labels, reference)};
  if (!name.empty()) (label.has_the_name ? has_the_name_ : has_other_names_) = true;
  return label;
}

void SlowRanges::Take(const KeptRecord& record) {
  const Kind kind = record.header.kind;
  const uint64_t id = record.Get(Field::kId);
  if (kind == Kind::kRangePush) {
    Push(record);
  } else if (kind == Kind::kRangePop) {
    Pop(record);
  } else if (kind == Kind::kGap || kind == Kind::kThreadEnd) {
    std::erase_if(stacks_, [&](const auto& stack) { return stack.first.first == record.tid; });
  } else if (kind == Kind::kRangeStart || kind == Kind::kOperatorBegin) {
    if (id != 0 && LabelOf(record).has_the_name) keyed_[{kind, id}] = {record.time};
  } else {
    const End end{{kind == Kind::kRangeEnd ? Kind::kRangeStart : Kind::kOperatorBegin, id},
                  record.time};
    if (!Close(end)) early_ends_.push_back(end);
  }
}

void SlowRanges::Push(const KeptRecord& record) {
  const Label& label = LabelOf(record);
  std::vector<Begin>& stack = stacks_[{record.tid, label.domain}];
  if (stack.size() == kMostOpen) stack.erase(stack.begin(), stack.begin() + kMostOpen / 2);
  stack.push_back({record.time, record.Get(Field::kTask), label.has_the_name});
}

void SlowRanges::Pop(const KeptRecord& record) {
  std::vector<Begin>& stack = stacks_[{record.tid, LabelOf(record).domain}];
  if (stack.empty()) return;
  const auto own =
      std::ranges::find(stack.rbegin(), stack.rend(), record.Get(Field::kTask), &Begin::task);
  const auto begin = std::prev(own != stack.rend() ? own.base() : stack.end());
  Judge(*begin, record.time);
  stack.erase(begin);
}

bool SlowRanges::Close(const End& end) {
  const auto begin = keyed_.extract(end.key);
  if (!begin.empty()) Judge(begin.mapped(), end.time);
  return !begin.empty();
}

void SlowRanges::Judge(const Begin& begin, uint64_t end, bool is_open) {
  if (begin.has_the_name && end > begin.time + (longest_ ? longest_->duration : rule_.limit_ns)) {
    longest_ = {begin.time, end - begin.time, is_open};
  }
}

std::optional<Incident> SlowRanges::TakeLongest(uint64_t read_until, uint64_t patience) {
  for (const End& end : earlier_ends_) Close(end);
  std::erase_if(early_ends_, [&](const End& end) { return Close(end); });
  earlier_ends_.swap(early_ends_);
  early_ends_.clear();

  const auto judge_open = [&](Begin& begin) {
    if (begin.is_reported || begin.time + rule_.limit_ns + patience >= read_until) return;
    begin.is_reported = true;
    Judge(begin, read_until, /*is_open=*/true);
  };
  for (auto& [key, begin] : keyed_) judge_open(begin);
  for (auto& [key, stack] : stacks_) std::ranges::for_each(stack, judge_open);
  std::erase_if(stacks_, [](const auto& entry) { return entry.second.empty(); });
  if (keyed_.size() > kMostOpen) {
    std::erase_if(keyed_, [](const auto& entry) { return entry.second.is_reported; });
  }
  return std::exchange(longest_, std::nullopt);
}

}  // namespace gpuprof
