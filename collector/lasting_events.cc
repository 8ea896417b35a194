#include "collector/lasting_events.h"

#include <bit>
#include <protozero/pbf_message.hpp>

#include "collector/system.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// For each thread's ranges, and for all that is kept by key. A frame holds little more.
constexpr size_t kMostItems = 1 << 14;
// Calls whose ends fell outside a capture would otherwise pile up.
constexpr size_t kMostCallsAndTransfers = 256;
// Cancelled and freed requests never end.
constexpr size_t kMostRequests = 1024;

uint64_t Hash(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

// Returns the copy's reference.
uint64_t CopyEntry(std::span<const uint64_t> from, uint64_t reference, std::vector<uint64_t>& to) {
  const auto entry = format::EntryAt(from, reference);
  if (!entry) return 0;
  const auto words = from.subspan(reference - 1, 1 + (entry->bytes.size() + 7) / 8);
  to.insert(to.end(), words.begin(), words.end());
  return to.size() - words.size() + 1;
}

uint64_t CopyStack(std::span<const uint64_t> from, uint64_t reference, std::vector<uint64_t>& to) {
  const uint64_t copied = CopyEntry(from, reference, to);
  for (size_t i = copied, end = to.size(); copied != 0 && i < end; ++i) {
    const format::StackFrame frame = to[i];
    if (frame >> format::kAddressBits != format::kScriptModule) continue;
    const uint64_t function =
        CopyEntry(from, (frame & format::kAddressMask) >> format::kLineBits, to);
    to[i] = format::ScriptFrame(function, frame & format::kLineMask);
  }
  return copied;
}

}  // namespace

class LastingEvents::Record {
 public:
  Record(format::ChannelView channel, uint64_t position)
      : channel_(channel),
        position_(position),
        header_(std::bit_cast<format::RecordHeader>(Word(0))) {}

  format::RecordHeader Header() const { return header_; }
  uint64_t Words() const { return 2 + std::popcount(header_.fields); }
  uint64_t Word(uint64_t index) const {
    return channel_.ring[(position_ + index) & (channel_.ring.size() - 1)];
  }
  bool Has(Field field) const { return (header_.fields & Bit(field)) != 0; }
  uint64_t Get(Field field) const {
    return Has(field) ? Word(2 + std::popcount(header_.fields & (Bit(field) - 1U))) : 0;
  }

  std::string_view Attributes() const {
    const auto entry = format::EntryAt(channel_.dictionary, header_.label);
    return entry ? entry->bytes.substr(entry->name_size) : std::string_view();
  }

  uint64_t Domain() const try {
    const std::string_view attributes = Attributes();
    protozero::pbf_message<format::LabelTag> label(attributes.data(), attributes.size());
    if (!label.next(format::LabelTag::kDomain, protozero::pbf_wire_type::length_delimited))
      return 0;
    const auto name = label.get_view();
    return Hash({name.data(), name.size()});
  } catch (const protozero::exception&) {
    return 0;
  }

  struct TransferLabel {
    format::TransferType type = format::TransferType::kNone;
    bool blocking = false, is_nccl = false;
  };
  TransferLabel AsTransfer() const try {
    using Tag = format::LabelTag;
    const std::string_view attributes = Attributes();
    protozero::pbf_message<Tag> label(attributes.data(), attributes.size());
    TransferLabel found;
    while (label.next()) {
      const Tag tag = label.tag();
      if (label.wire_type() != protozero::pbf_wire_type::varint) return {};
      const auto value = static_cast<uint32_t>(label.get_uint64());
      if (tag == Tag::kTransfer) found.type = format::TransferType{value};
      if (tag == Tag::kBlocking) found.blocking = value != 0;
      if (tag == Tag::kApi) found.is_nccl = format::Api{value} == format::Api::kNccl;
    }
    return found;
  } catch (const protozero::exception&) {
    return {};
  }

  // The same for the start and the end of a request, if those of `fields` that it has are.
  uint64_t RequestKey(std::initializer_list<Field> fields) const {
    std::array<uint64_t, 1 + format::kMaxFields> words{Hash(Attributes())};
    for (const Field field : fields)
      words[1 + static_cast<size_t>(field)] = Has(field) + Get(field);
    return Hash({reinterpret_cast<const char*>(words.data()), sizeof words});
  }

  std::unique_ptr<Copy> MakeCopy(const format::ClockMap& clock) const {
    auto copy = std::make_unique<Copy>();
    copy->words = Words();
    for (uint64_t i = 0; i < Words(); ++i) copy->ring[i] = Word(i);
    format::RecordHeader header = header_;
    header.label = CopyEntry(channel_.dictionary, header.label, copy->dictionary);
    copy->ring[0] = std::bit_cast<uint64_t>(header);
    copy->ring[1] = clock.SegmentAt(Word(1)).ToNs(Word(1));
    if (Has(Field::kStack))
      copy->ring[2] = CopyStack(channel_.dictionary, Word(2), copy->dictionary);
    return copy;
  }

 private:
  format::ChannelView channel_;
  uint64_t position_;
  format::RecordHeader header_;
};

void LastingEvents::Follow(format::ChannelView channel, format::Cursor from, uint64_t until,
                           const format::ClockMap& clock) {
  Thread* thread = &threads_[from.tid];
  while (from.position < until) {
    const Record record(channel, from.position);
    const Kind kind = record.Header().kind;
    if (kind == format::kOwnerRecord) {
      CopyNewItems(*thread, channel, clock);
      from.tid = record.Word(1);
      thread = &threads_[from.tid];
    } else {
      Take(record, {++count_, from.tid, from.position, 0, kind}, *thread);
    }
    from.position += record.Words();
  }
  CopyNewItems(*thread, channel, clock);
}

void LastingEvents::Take(const Record& record, Item item, Thread& thread) {
  const Kind kind = item.kind;
  const uint64_t tid = item.tid, id = record.Get(Field::kId);
  switch (kind) {
    case Kind::kRangePush:
      // One that replaces a RANGE_HELD.
      if (id != 0) Pair({Kind::kRangeHeld, id}, {.kind = Kind::kNone});
      item.detail = record.Domain();
      if (thread.ranges.size() == kMostItems) {
        overflowed_ = true;
        thread.ranges.clear();
      }
      thread.ranges.push_back(std::move(item));
      return;
    case Kind::kRangePop: {
      auto& ranges = thread.ranges;
      const auto found =
          std::ranges::find(ranges.rbegin(), ranges.rend(), record.Domain(), &Item::detail);
      if (found != ranges.rend()) ranges.erase(std::next(found).base());
      return;
    }
    case Kind::kCallBegin:
      if (thread.calls.size() >= kMostCallsAndTransfers) thread.calls.clear();
      thread.calls.push_back(std::move(item));
      return;
    case Kind::kTransferStart:
    case Kind::kTransferEnd:
      TakeTransfer(record, item, thread);
      if (!thread.calls.empty() && thread.calls.size() < kMostItems) {
        thread.calls.push_back(std::move(item));
      }
      return;
    case Kind::kCallEnd:
      for (bool ended = false; !ended && !thread.calls.empty(); thread.calls.pop_back()) {
        ended = thread.calls.back().kind == Kind::kCallBegin;
      }
      return;
    case Kind::kGap:
    case Kind::kThreadEnd:
      thread = {};
      return;
    case Kind::kRangeStart:
    case Kind::kRangeEnd:
      return Pair({Kind::kRangeStart, id}, std::move(item));
    case Kind::kOperatorBegin:
    case Kind::kOperatorEnd:
      if (id != 0) Pair({Kind::kOperatorBegin, id}, std::move(item));
      return;
    case Kind::kRangeHeld:
      return Pair({kind, id}, std::move(item));
    case Kind::kBlocked:
    case Kind::kThreadName:
      return Set({kind, tid}, std::move(item));
    case Kind::kUnblocked:
      keyed_.erase({Kind::kBlocked, tid});
      return;
    case Kind::kThreadAlias:
      threads_.try_emplace(id);
      return Set({kind, id}, std::move(item));
    case Kind::kDevice:
    case Kind::kDeviceAlias:
    case Kind::kStreamName:
    case Kind::kProcessName:
      return Set({kind, Hash(record.Attributes())}, std::move(item));
    case Kind::kCaptureBegin:
    case Kind::kCaptureEnd: {
      item.detail = record.Get(Field::kCount);
      const auto latest = keyed_.find({kind, 0});
      if (latest == keyed_.end() || latest->second.detail < item.detail) {
        if (kind == Kind::kCaptureBegin) requests_.clear();  // They may have ended unrecorded.
        Set({kind, 0}, std::move(item));
      }
      return;
    }
    default:
      return;
  }
}

void LastingEvents::TakeTransfer(const Record& record, Item& item, Thread& thread) {
  using Type = format::TransferType;
  const Record::TransferLabel label = record.AsTransfer();
  const bool starts = item.kind == Kind::kTransferStart;
  const bool is_collective = label.type == Type::kCollective || label.type == Type::kSynchronising;
  if (label.is_nccl && is_collective) thread.collective = {item, std::nullopt};
  if (label.is_nccl || (label.blocking && !is_collective)) return;
  const auto call =
      std::ranges::find(thread.calls.rbegin(), thread.calls.rend(), Kind::kCallBegin, &Item::kind);
  if (call == thread.calls.rend()) return;
  if (starts && is_collective) thread.collective = {item, *call};
  // Only a probe both starts and ends, and it completes no request.
  if (label.blocking || (!starts && thread.calls.back().kind == Kind::kTransferStart)) return;

  uint64_t key = is_collective ? record.RequestKey({Field::kSeq})
                               : record.RequestKey({Field::kPeer, Field::kPayload});
  if (!starts && label.type == Type::kReceive) {
    // It ends with its real source and tag, but may have been posted for any.
    for (const uint64_t posted : {key, record.RequestKey({Field::kPeer}),
                                  record.RequestKey({Field::kPayload}), record.RequestKey({})}) {
      const auto found = requests_.find(posted);
      if (found == requests_.end() || found->second.count <= 0) continue;
      key = posted;
      break;
    }
  }
  if (requests_.size() >= kMostRequests && !requests_.contains(key)) return;
  item.detail = key;
  Requests& requests = requests_[key];
  requests.count += starts ? 1 : -1;
  if (requests.count == 0) {
    requests_.erase(key);
  } else if (starts) {
    requests.latest = {item, *call};
    new_requests_.push_back(key);
  }
}

void LastingEvents::Set(Key key, Item item) {
  if (keyed_.size() >= kMostItems && !keyed_.contains(key)) {
    overflowed_ = true;
    return;
  }
  keyed_.insert_or_assign(key, std::move(item));
  new_keys_.push_back(key);
}

// The two halves may be on different channels, and so come in either order.
void LastingEvents::Pair(Key key, Item item) {
  if (keyed_.erase(key) == 0) Set(key, std::move(item));
}

void LastingEvents::CopyNewItems(Thread& thread, format::ChannelView channel,
                                 const format::ClockMap& clock) {
  const auto copy = [&](Item& item) {
    if (item.copy != nullptr || item.kind == Kind::kNone) return false;
    item.copy = Record(channel, item.position).MakeCopy(clock);
    return true;
  };
  for (std::vector<Item>* items : {&thread.ranges, &thread.calls}) {
    for (size_t i = items->size(); i > 0 && copy((*items)[i - 1]);) --i;
  }
  for (const Key& key : new_keys_) {
    if (const auto found = keyed_.find(key); found != keyed_.end()) copy(found->second);
  }
  new_keys_.clear();
  const auto copy_started = [&](std::optional<Started>& started) {
    if (started) copy(started->transfer);
    if (started && started->call) copy(*started->call);
  };
  copy_started(thread.collective);
  for (const uint64_t key : new_requests_) {
    const auto found = requests_.find(key);
    if (found != requests_.end()) copy_started(found->second.latest);
  }
  new_requests_.clear();
}

// Only the second time that one is missing, since its last events may not have been read before.
void LastingEvents::ForgetEndedThreads() {
  for (auto entry = threads_.begin(); entry != threads_.end();) {
    auto& [tid, thread] = *entry;
    const bool gone = tid != 0 && Syscall(SYS_tgkill, ProcessId(), tid, 0) != 0;
    if (!std::exchange(thread.was_gone, gone) || !gone) {
      ++entry;
      continue;
    }
    for (const Kind kind : {Kind::kThreadName, Kind::kThreadAlias, Kind::kBlocked}) {
      keyed_.erase({kind, tid});
    }
    entry = threads_.erase(entry);
  }
}

// As a TRANSFER_START with its call's name and a RESULT: see trace.proto.
void LastingEvents::AddKept(const Started& started, uint64_t unfinished,
                            format::FrameBuilder& builder) {
  const auto entry_of = [](const Item& item) {
    const auto header = std::bit_cast<format::RecordHeader>(item.copy->ring[0]);
    return format::EntryAt(item.copy->dictionary, header.label).value_or(format::Entry{});
  };
  const Copy& original = *started.transfer.copy;
  const Record record({original.ring, original.dictionary}, 0);
  const format::Entry named = entry_of(started.call ? *started.call : started.transfer);
  std::string label(named.bytes.substr(0, named.name_size));
  label += record.Attributes();

  Copy kept;
  kept.dictionary.resize(1 + (label.size() + 7) / 8);
  kept.dictionary[0] = std::bit_cast<uint64_t>(format::EntryHeader{
      .size = static_cast<uint32_t>(label.size()), .name_size = named.name_size});
  label.copy(reinterpret_cast<char*>(kept.dictionary.data() + 1), label.size());
  format::RecordHeader header = record.Header();
  header.label = 1;
  header.fields |= Bit(Field::kResult);
  kept.ring[kept.words++] = std::bit_cast<uint64_t>(header);
  kept.ring[kept.words++] = record.Word(1);
  for (unsigned rest = header.fields; rest != 0; rest &= rest - 1) {
    const auto field = static_cast<Field>(std::countr_zero(rest));
    kept.ring[kept.words++] = field == Field::kResult ? unfinished : record.Get(field);
  }
  format::Cursor cursor{0, started.transfer.tid};
  builder.Add({kept.ring, kept.dictionary}, cursor, kept.words, format::ClockMap{});
}

bool LastingEvents::AddTo(format::FrameBuilder& builder) {
  ForgetEndedThreads();
  std::erase_if(requests_, [](const auto& entry) { return entry.second.count < 0; });
  std::vector<const Item*> items;
  for (const auto& [key, item] : keyed_) {
    if (item.copy != nullptr) items.push_back(&item);
  }
  for (const auto& [tid, thread] : threads_) {
    for (const Item& item : thread.ranges) items.push_back(&item);
    for (const Item& item : thread.calls) items.push_back(&item);
  }
  std::ranges::sort(items, {}, &Item::order);
  const format::ClockMap nanoseconds{};
  for (const Item* item : items) {
    if (builder.Full()) return false;
    format::Cursor cursor{0, item->tid};
    builder.Add({item->copy->ring, item->copy->dictionary}, cursor, item->copy->words, nanoseconds);
  }
  for (const auto& [tid, thread] : threads_) {
    if (thread.collective && !builder.Full()) AddKept(*thread.collective, 0, builder);
  }
  // Calls that are still open were added above, with their transfers.
  std::map<uint64_t, int64_t> added;
  for (const Item* item : items) {
    if (item->kind == Kind::kTransferStart) ++added[item->detail];
    if (item->kind == Kind::kTransferEnd) --added[item->detail];
  }
  for (const auto& [key, requests] : requests_) {
    const int64_t unfinished = requests.count - added[key];
    if (unfinished <= 0 || !requests.latest || builder.Full()) continue;
    AddKept(*requests.latest, unfinished, builder);
  }
  return !overflowed_;
}

}  // namespace gpuprof
