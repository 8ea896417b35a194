#include "collector/channel/channel.h"

#include <new>

namespace gpuprof {
namespace {

// Room for the longest event, after a gap and a change of owner.
constexpr uint64_t kReserveWords = (2 + format::kMaxFields) + 3 + 2;
constexpr size_t kDictionaryWordsPerSlot = 16, kSlotsPerAlias = 4;
constexpr size_t kWordsAllocatedAhead = 2048;

}  // namespace

Channel* Channel::Create(void* memory, ChannelSize size, ChannelUse use, WriterLink& link) {
  const size_t slots = size.dictionary_words / kDictionaryWordsPerSlot;
  const size_t alias_count = slots / kSlotsPerAlias;
  const size_t bytes =
      sizeof(Channel) + slots * sizeof(Dictionary::Slot) + alias_count * sizeof(Dictionary::Alias);
  auto* own = static_cast<char*>(MapMemory(bytes));
  if (own == nullptr) return nullptr;
  Syscall(SYS_madvise, own, bytes, MADV_DONTFORK);
  Syscall(SYS_madvise, memory, size.Bytes(), MADV_DONTFORK);

  auto& header = *static_cast<format::ChannelHeader*>(memory);
  header.ring_words = size.ring_words;
  header.dictionary_words = size.dictionary_words;
  auto* index = reinterpret_cast<Dictionary::Slot*>(own + sizeof(Channel));
  auto* aliases = reinterpret_cast<Dictionary::Alias*>(index + slots);
  return new (own) Channel(header, {index, slots}, {aliases, alias_count}, use, link);
}

Channel* Channel::CreateSparse(void* memory, ChannelSize size, ChannelUse use, WriterLink& link) {
  Channel* channel = Create(memory, size, use, link);
  if (channel == nullptr) return nullptr;
  format::ChannelHeader& header = channel->header_;
  const size_t half = size.dictionary_words / 2;
  const bool is_ready = channel->ring_pages_.Start({header.Ring(), size.ring_words}) &&
                        channel->dictionary_pages_[0].Start({header.Dictionary(), half}) &&
                        channel->dictionary_pages_[1].Start({header.Dictionary() + half, half});
  return is_ready ? channel : nullptr;
}

Channel::Channel(format::ChannelHeader& header, std::span<Dictionary::Slot> index,
                 std::span<Dictionary::Alias> aliases, ChannelUse use, WriterLink& link)
    : header_(header),
      ring_(header.Ring()),
      ring_mask_(header.ring_words - 1),
      use_(use),
      link_(link),
      dictionary_({header.Dictionary(), header.dictionary_words}, index, aliases) {}

uint32_t Channel::InternStack(const PendingEvent& event) {
  if (event.known_stack_ != 0) {
    // A generation has begun since the stack was found. The next generation must not overwrite the
    // stack before the writer has read this event.
    if (event.known_generation_ + 1 == dictionary_.Generation()) {
      generation_start_ = head_ + 1;
      return event.known_stack_;
    }
    // Only a signal handler that filled a whole generation meanwhile comes to this.
    static constexpr format::StackFrame kLost = format::kUnwindFailedFrame;
    return dictionary_.Intern({}, {reinterpret_cast<const char*>(&kLost), sizeof kLost}, {});
  }
  for (const ScriptFunction& function : event.functions_) {
    const uint32_t reference = function.is_lasting
                                   ? dictionary_.InternLasting(function.name, function.file)
                                   : dictionary_.Intern(function.name, function.file, {});
    *function.frame |= format::ScriptFrame(reference, 0);
  }
  const uint32_t reference = dictionary_.Intern({}, event.stack_, {});
  if (event.stack_key_ != 0 && *event.takes_ == event.own_take_) {
    dictionary_.AddAlias(event.stack_key_, reference);
  }
  return reference;
}

bool Channel::MakeRoom(Dictionary::Demand demand, uint64_t time) {
  const uint64_t ring_words = ring_mask_ + 1;
  const bool new_generation = !dictionary_.GenerationHasRoom(demand);
  uint64_t needed_tail = std::max(head_ + kReserveWords, ring_words) - ring_words;
  if (new_generation) needed_tail = std::max(needed_tail, generation_start_);
  if (!AwaitTail(needed_tail)) return Drop();
  // A handler that jumped out of the rest would leave half a record or half a generation.
  const SignalBlock block(kAllSignals);
  if (new_generation) {
    dictionary_.StartGeneration();
    generation_start_ = head_;
  }
  if (!AllocatePages(demand)) return Drop();

  const uint64_t tail = tail_.load(std::memory_order_acquire);
  const bool half_full = head_ - tail >= ring_words / 2;
  if (half_full || new_generation) link_.AskForFrame();
  checked_until_ = tail + (half_full ? ring_words - kReserveWords : ring_words / 2);
  checked_until_ = std::min(checked_until_, ring_pages_.Ready() - kReserveWords);

  // These two records are published with the event that follows.
  if (std::exchange(recorded_owner_, owner_) != owner_) {
    Put(head_, std::bit_cast<uint64_t>(format::RecordHeader{.kind = format::kOwnerRecord}));
    Put(head_, owner_);
  }
  if (gap_ != 0 && use_ == ChannelUse::kEvents) {
    const format::RecordHeader gap{.kind = Kind::kGap, .fields = Bit(Field::kCount)};
    Put(head_, std::bit_cast<uint64_t>(gap));
    Put(head_, time);
    Put(head_, gap_);
  }
  gap_ = 0;
  return true;
}

// Without room on the disk the channel goes on in memory, which only a kill would lose.
bool Channel::AllocatePages(Dictionary::Demand demand) {
  SparseRegion& half = dictionary_pages_[dictionary_.Half()];
  const auto allocate = [&](SparseRegion& region, size_t words) {
    return region.Ready() >= words ||
           (link_.spool_may_grow && region.Allocate(words + kWordsAllocatedAhead));
  };
  if (!allocate(ring_pages_, head_ + 2 * kReserveWords) ||
      !allocate(half, dictionary_.WordsAfter(demand))) {
    if (header_.in_memory_after == 0) format::Store(header_.in_memory_after, head_ + 1);
    StoreRemark({kSpoolIsFull});
    if (!ring_pages_.MoveRestToMemory() || !half.MoveRestToMemory()) return false;
  }
  dictionary_.SetReady(half.Ready());
  return true;
}

bool Channel::Drop() {
  CountLoss(LossReason());
  ++gap_;
  checked_until_ = 0;
  return false;
}

bool Channel::AwaitTail(uint64_t position) {
  const auto reached = [&] { return tail_.load(std::memory_order_acquire) >= position; };
  if (reached()) return true;
  link_.AskForFrame();
  if (use_ == ChannelUse::kSamples || stalled_at_ == tail_) return false;
  // A writer that is busy with other threads' rings is not stalled, and gets longer.
  for (int round = 0; round < kMostTimeouts; ++round) {
    const uint32_t frames = link_.frames;
    if (link_.progress.WaitFor(kTimeout, [&] { return reached() || link_.closed; }) ||
        link_.frames == frames)
      break;
  }
  if (reached()) return true;
  stalled_at_ = tail_;
  if (!link_.closed)
    Notice(
        {"the writer is held up, by a slow output folder or for want of a CPU: dropping events "
         "until it catches up. Set GPROF_OUTPUT to a local folder, or record less with "
         "GPROF_TRACE"});
  return false;
}

format::Loss Channel::LossReason() const {
  if (use_ == ChannelUse::kSamples) return format::Loss::kSamplesDropped;
  return use_ == ChannelUse::kGpu ? format::Loss::kGpuDropped : format::Loss::kEventsDropped;
}

}  // namespace gpuprof
