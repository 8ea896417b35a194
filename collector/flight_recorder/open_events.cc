#include "collector/flight_recorder/open_events.h"

#include <protozero/pbf_message.hpp>

#include "collector/base/clock.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// The limit for each thread's ranges, and for all the records that are paired by key.
constexpr size_t kMostItems = 1 << 14;
// Calls whose ends fell outside a capture would otherwise pile up.
constexpr size_t kMostCallsAndTransfers = 256;
// Ranges that a program never ends would otherwise make each definition slower than the last.
constexpr size_t kLargestContext = 128;
constexpr size_t kLeastWaste = 256 << 10;  // Bytes of the table that are worth reclaiming.

}  // namespace

uint64_t DomainOf(KeptRecord::Dictionary labels, uint32_t reference) try {
  const auto entry = format::EntryAt(labels, reference);
  if (!entry || entry->name_size == entry->bytes.size()) return 0;
  const std::string_view attributes = entry->bytes.substr(entry->name_size);
  protozero::pbf_message<format::LabelTag> label(attributes.data(), attributes.size());
  if (!label.next(format::LabelTag::kDomain, protozero::pbf_wire_type::length_delimited)) return 0;
  const auto name = label.get_view();
  return std::hash<std::string_view>()({name.data(), name.size()});
} catch (const protozero::exception&) {
  return 0;
}

void OpenEvents::Take(const KeptRecord& record) {
  const uint64_t id = record.Get(Field::kId);
  switch (record.header.kind) {
    case Kind::kRangePush:
      return Push(record);
    case Kind::kRangePop:
      return Pop(record);
    case Kind::kCallBegin:
    case Kind::kCallEnd:
    case Kind::kTransferStart:
    case Kind::kTransferEnd:
      return TakeInCall(record);
    case Kind::kGap:
    case Kind::kThreadEnd:
      ThreadOf(record.tid) = {.is_in_batch = true};
      return;
    case Kind::kRangeStart:
      if (const Key key{Kind::kRangeStart, id}; Pair(key, record)) {
        const bool names_thread = record.Has(Field::kPeer);
        ThreadOf(names_thread ? record.Get(Field::kPeer) : record.tid).begun.push_back(key);
      }
      return;
    case Kind::kRangeEnd:
      Pair({Kind::kRangeStart, id}, record);
      return;
    case Kind::kRangeHeld:
      Pair({Kind::kRangeHeld, id}, record);
      return;
    case Kind::kOperatorBegin:
      return BeginOperator(record);
    case Kind::kOperatorEnd:
      return EndOperator(record);
    case Kind::kTensorAllocate:
      if (record.Has(Field::kStack)) ThreadOf(record.tid).stack_holder = record;
      return;
    case Kind::kBlocked:
      Set({Kind::kBlocked, record.tid}, record);
      return;
    case Kind::kUnblocked:
      keyed_.erase({Kind::kBlocked, record.tid});
      return;
    // These neither begin nor end anything. With no default, a new kind must be placed too.
    case Kind::kNone:
    case Kind::kMark:
    case Kind::kKernel:
    case Kind::kMemcpy:
    case Kind::kMemset:
    case Kind::kSample:
    case Kind::kThreadName:
    case Kind::kThreadAlias:
    case Kind::kDevice:
    case Kind::kStreamName:
    case Kind::kDeviceAlias:
    case Kind::kOsCall:
    case Kind::kTensorFree:
    case Kind::kProcessName:
    case Kind::kCudaAllocate:
    case Kind::kCudaFree:
    case Kind::kCudaRetain:
    case Kind::kCudaUnmap:
    case Kind::kContextEnd:
    case Kind::kPolls:
    case Kind::kCaptureBegin:
    case Kind::kCaptureEnd:
    case Kind::kThreadGone:
    case Kind::kUndefine:
    case Kind::kNodeCreated:
    case Kind::kNodeCloned:
    case Kind::kNodeTransfer:
    case Kind::kReplayNumbers:
    case Kind::kGraphRun:
    case Kind::kStream:
    case Kind::kEventRecord:
    case Kind::kEventDestroy:
    case Kind::kStreamWaitsForEvent:
    case Kind::kThreadWaitedForEvent:
    case Kind::kThreadWaitedForStream:
    case Kind::kThreadWaitedForContext:
    case Kind::kRequest:
    case Kind::kLatestCollective:
    case Kind::kKernelTransfer:
    case Kind::kThreadStart:
    case Kind::kPipeUse:
    case Kind::kAwait:
      return;
  }
}

OpenEvents::Thread& OpenEvents::ThreadOf(uint32_t tid) {
  Thread& thread = threads_[tid];
  if (!std::exchange(thread.is_in_batch, true)) threads_in_batch_.push_back(tid);
  return thread;
}

void OpenEvents::Push(const KeptRecord& record) {
  // A push with an id replaces a RANGE_HELD. If that is yet to be read, a record of no kind awaits
  // it.
  if (const uint64_t id = record.Get(Field::kId)) Pair({Kind::kRangeHeld, id}, {});
  std::vector<Item>& ranges = ThreadOf(record.tid).ranges;
  if (ranges.size() == kMostItems) {
    overflowed_ = true;
    ranges.clear();
  }
  ranges.push_back({record, ++count_, DomainOf(record.labels, record.header.label)});
}

void OpenEvents::Pop(const KeptRecord& record) {
  std::vector<Item>& ranges = ThreadOf(record.tid).ranges;
  const uint64_t domain = DomainOf(record.labels, record.header.label);
  const auto latest_of = [&](uint64_t task) {
    return std::find_if(ranges.rbegin(), ranges.rend(), [&](const Item& item) {
      return item.domain == domain && item.record.Get(Field::kTask) == task;
    });
  };
  auto found = latest_of(record.Get(Field::kTask));
  // A stray pop must not end one of several tasks' ranges.
  if (found == ranges.rend())
    found = latest_of(ranges.size() == 1 ? ranges[0].record.Get(Field::kTask) : 0);
  if (found != ranges.rend()) ranges.erase(std::next(found).base());
}

void OpenEvents::TakeInCall(const KeptRecord& record) {
  std::vector<Item>& calls = ThreadOf(record.tid).calls;
  const Kind kind = record.header.kind;
  if (kind == Kind::kCallEnd) {
    for (bool ended = false; !ended && !calls.empty(); calls.pop_back()) {
      ended = calls.back().record.header.kind == Kind::kCallBegin;
    }
  } else if (kind == Kind::kCallBegin) {
    if (calls.size() >= kMostCallsAndTransfers) calls.clear();
    calls.push_back({record, ++count_});
  } else if (!calls.empty() && calls.size() < kMostItems) {
    calls.push_back({record, ++count_});
  }
}

// A kept operator gets a stack of its own, since the event whose stack it shares may not be kept.
void OpenEvents::BeginOperator(KeptRecord record) {
  Thread& thread = ThreadOf(record.tid);
  if (record.Has(Field::kStack)) {
    thread.stack_holder = record;
  } else if (thread.stack_holder.Has(Field::kStack)) {
    record.Set(Field::kStack, thread.stack_holder.Get(Field::kStack));
    record.stacks = thread.stack_holder.stacks;
  }
  const Key key{Kind::kOperatorBegin, record.Get(Field::kId)};
  if (key.second != 0 && Pair(key, record)) thread.begun.push_back(key);
}

// Operators that began inside the ending one and go on are asynchronous: the thread is no longer in
// them.
void OpenEvents::EndOperator(const KeptRecord& record) {
  const Key key{Kind::kOperatorBegin, record.Get(Field::kId)};
  if (key.second == 0 || Pair(key, record)) return;
  std::vector<Key>& begun = ThreadOf(record.tid).begun;
  const auto found = std::find(begun.rbegin(), begun.rend(), key);
  if (found == begun.rend()) return;
  const auto is_operator = [&](const Key& other) { return other.first == key.first; };
  begun.erase(std::remove_if(std::next(found).base(), begun.end(), is_operator), begun.end());
}

// Returns whether there was room.
bool OpenEvents::Set(Key key, const KeptRecord& record) {
  if (keyed_.size() >= kMostItems && !keyed_.contains(key)) {
    overflowed_ = true;
    return false;
  }
  keyed_.insert_or_assign(key, Item{record, ++count_});
  new_keys_.push_back(key);
  return true;
}

// A begin and its end may be on different channels, and so come in either order. Returns whether
// this one is kept to await the other.
bool OpenEvents::Pair(Key key, const KeptRecord& record) {
  return keyed_.erase(key) == 0 && Set(key, record);
}

void OpenEvents::EndBatch() {
  for (const uint32_t tid : threads_in_batch_) {
    Thread& thread = threads_.at(tid);
    for (Item& item : thread.ranges) table_.Keep(item.record);
    for (Item& item : thread.calls) table_.Keep(item.record);
    table_.Keep(thread.stack_holder);
    std::erase_if(thread.begun, [&](const Key& key) { return !keyed_.contains(key); });
    thread.is_in_batch = false;
    if (thread.ranges.empty() && thread.calls.empty() && thread.begun.empty() &&
        !thread.stack_holder.Has(Field::kStack)) {
      threads_.erase(tid);
    }
  }
  for (const Key& key : new_keys_) {
    if (const auto found = keyed_.find(key); found != keyed_.end()) {
      table_.Keep(found->second.record);
    }
  }
  threads_in_batch_.clear();
  new_keys_.clear();
  table_.ForgetSources();
  if (table_.Bytes() > 2 * compacted_bytes_ + kLeastWaste) Compact();
}

void OpenEvents::ForEachItem(auto visit) {
  for (auto& [key, item] : keyed_) {
    if (item.record.header.kind != Kind::kNone) visit(item);
  }
  for (auto& [tid, thread] : threads_) {
    for (Item& item : thread.ranges) visit(item);
    for (Item& item : thread.calls) visit(item);
  }
}

void OpenEvents::Compact() {
  const EntryTable old = std::exchange(table_, {});
  const auto move = [&](KeptRecord& record) { table_.Keep(record = old.Resolve(record)); };
  ForEachItem([&](Item& item) { move(item.record); });
  for (auto& [tid, thread] : threads_) move(thread.stack_holder);
  table_.ForgetSources();
  compacted_bytes_ = table_.Bytes();
}

std::span<const KeptRecord> OpenEvents::ContextOf(uint32_t tid) {
  const Thread& thread = ThreadOf(tid);
  context_.clear();
  const auto add = [&](const Item& item) {
    if (context_.size() == kLargestContext) {
      overflowed_ = true;
      return false;
    }
    context_.push_back(table_.Resolve(item.record));
    return true;
  };
  auto range = thread.ranges.rbegin();
  const auto add_ranges_after = [&](uint64_t order) {
    while (range != thread.ranges.rend() && range->order > order && add(*range)) ++range;
  };
  for (size_t i = thread.begun.size(); i-- > 0;) {
    const auto found = keyed_.find(thread.begun[i]);
    if (found == keyed_.end()) continue;
    add_ranges_after(found->second.order);
    if (!add(found->second)) break;
  }
  add_ranges_after(0);
  std::ranges::reverse(context_);
  return context_;
}

uint64_t OpenEvents::OldestTime() {
  uint64_t oldest = UINT64_MAX;
  ForEachItem([&](const Item& item) { oldest = std::min(oldest, item.record.time); });
  return oldest;
}

// A thread is forgotten only once its last events have been read.
void OpenEvents::ForgetEndedThreads(uint64_t read_until) {
  for (auto entry = threads_.begin(); entry != threads_.end();) {
    auto& [tid, thread] = *entry;
    const bool gone = tid != 0 && Syscall(SYS_tgkill, ProcessId(), tid, 0) == -ESRCH;
    thread.gone_by = gone ? std::min(thread.gone_by, MonotonicNs()) : kNever;
    entry = thread.gone_by < read_until ? threads_.erase(entry) : std::next(entry);
  }
}

bool OpenEvents::AddTo(KeptFrames& frames, uint64_t read_until) {
  ForgetEndedThreads(read_until);
  std::vector<const Item*> items;
  ForEachItem([&](const Item& item) { items.push_back(&item); });
  std::ranges::sort(items, {}, &Item::order);
  for (const Item* item : items) frames.Add(table_.Resolve(item->record));
  return !overflowed_;
}

}  // namespace gpuprof
