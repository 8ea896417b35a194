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
  latest_stack_ = nullptr;
  format::ClockSegment segment;
  while (from.position < until) {
    const auto header = std::bit_cast<format::RecordHeader>(word(from.position));
    if (header.kind == format::kOwnerRecord) {
      from.tid = word(from.position + 1);
    } else if (header.flags == 0 && MayMatter(header.kind)) {
      const bool is_stacked = header.kind == Kind::kRangePush || header.kind == Kind::kRangePop;
      const unsigned field = is_stacked ? Bit(Field::kTask) : Bit(Field::kId);
      const unsigned before = header.fields & (field - 1);
      const uint64_t number =
          (header.fields & field) != 0 ? word(from.position + 2 + std::popcount(before)) : 0;
      const uint64_t ticks = word(from.position + 1);
      if (!segment.Covers(ticks)) segment = clock.SegmentAt(ticks);
      Take({header.kind, static_cast<uint32_t>(from.tid), LabelOf(channel.dictionary, header.label),
            segment.ToNs(ticks), number});
    }
    from.position += header.Words();
  }
}

const SlowRanges::Label& SlowRanges::LabelOf(std::span<const uint64_t> dictionary,
                                             uint32_t reference) {
  Label& label = labels_[reference % labels_.size()];
  if (label.reference == reference) return label;
  const auto entry = format::EntryAt(dictionary, reference);
  const std::string_view name = entry ? entry->bytes.substr(0, entry->name_size) : "";
  label = {reference, IsNamed(name, rule_.name), DomainOf(dictionary, reference)};
  if (!name.empty()) (label.has_the_name ? has_the_name_ : has_other_names_) = true;
  return label;
}

SlowRanges::Stack& SlowRanges::StackOf(const Record& record) {
  const StackKey key{record.tid, record.label.domain};
  if (latest_stack_ == nullptr || latest_stack_->first != key) {
    latest_stack_ = &*stacks_.try_emplace(key).first;
  }
  return latest_stack_->second;
}

void SlowRanges::Take(const Record& record) {
  const Kind kind = record.kind;
  const uint64_t id = record.number;
  if (kind == Kind::kRangePush) {
    Push(record);
  } else if (kind == Kind::kRangePop) {
    Pop(record);
  } else if (kind == Kind::kGap) {
    for (auto& [key, stack] : stacks_) {
      if (key.first == record.tid) stack.begins.clear();
    }
    // The end of any of these may have been dropped, so it would only seem to stay open.
    for (auto& [key, begin] : keyed_) begin.is_reported = true;
  } else if (kind == Kind::kThreadEnd) {
    std::erase_if(stacks_, [&](const auto& entry) { return entry.first.first == record.tid; });
    latest_stack_ = nullptr;
  } else if (kind == Kind::kRangeStart || kind == Kind::kOperatorBegin) {
    if (id != 0 && record.label.has_the_name) keyed_[{kind, id}] = {record.time};
  } else {
    const End end{{kind == Kind::kRangeEnd ? Kind::kRangeStart : Kind::kOperatorBegin, id},
                  record.time};
    if (!Close(end)) early_ends_.push_back(end);
  }
}

void SlowRanges::Push(const Record& record) {
  auto& [begins, tasks_overlap] = StackOf(record);
  const uint64_t outer_task = begins.empty() ? 0 : begins.back().task;
  if (outer_task != 0 && outer_task != record.number) tasks_overlap = true;
  if (begins.size() == kMostOpen) begins.erase(begins.begin(), begins.begin() + kMostOpen / 2);
  begins.push_back({record.time, record.number, record.label.has_the_name});
}

void SlowRanges::Pop(const Record& record) {
  Stack& stack = StackOf(record);
  const auto latest_of = [&](uint64_t task) {
    return std::ranges::find(stack.begins.rbegin(), stack.begins.rend(), task, &Begin::task);
  };
  auto begin = latest_of(record.number);
  // A pop whose task has no range must not end that of one of several other tasks.
  if (begin == stack.begins.rend()) {
    begin = stack.tasks_overlap ? latest_of(0) : stack.begins.rbegin();
  }
  if (begin == stack.begins.rend()) return;
  Judge(*begin, record.time);
  stack.begins.erase(std::next(begin).base());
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
  for (size_t i = 0; i < earlier_ends_.size() && !keyed_.empty(); ++i) Close(earlier_ends_[i]);
  if (!keyed_.empty()) std::erase_if(early_ends_, [&](const End& end) { return Close(end); });
  earlier_ends_.swap(early_ends_);
  early_ends_.clear();

  const auto judge_open = [&](Begin& begin) {
    if (begin.is_reported || begin.time + rule_.limit_ns + patience >= read_until) return;
    begin.is_reported = true;
    Judge(begin, read_until, /*is_open=*/true);
  };
  for (auto& [key, begin] : keyed_) judge_open(begin);
  for (auto& [key, stack] : stacks_) std::ranges::for_each(stack.begins, judge_open);
  if (keyed_.size() > kMostOpen) {
    std::erase_if(keyed_, [](const auto& entry) { return entry.second.is_reported; });
  }
  return std::exchange(longest_, std::nullopt);
}

}  // namespace gpuprof
