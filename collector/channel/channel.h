// A ring with its dictionary: the way from one producer at a time to the writer.
// format/spool_layout.h describes the memory, which is in the spool or else anonymous.
//
// The producer interns an event's label and stack in the dictionary, appends a record at the ring's
// *head*, and publishes the new head. The writer moves the *tail* once the records are in the
// trace. The fast path compares the head with one limit, checked_until_. MakeRoom does everything
// else: it wakes the writer, waits for room, starts a new generation of the dictionary, allocates
// the spool's pages, and records a change of owner or a gap.
#pragma once

#include <atomic>

#include "collector/base/clock.h"
#include "collector/base/sparse_region.h"
#include "collector/base/wakeup.h"
#include "collector/channel/dictionary.h"
#include "collector/channel/event.h"

namespace gpuprof {

enum class ChannelUse : uint8_t {
  kEvents,   // A thread's ranges and calls.
  kGpu,      // The process's GPU operations.
  kSamples,  // Written from a signal handler, so it never waits.
};

struct ChannelSize {
  size_t ring_words;
  size_t dictionary_words;
  size_t Bytes() const { return format::ChannelBytes(ring_words, dictionary_words); }
};

inline constexpr std::string_view kSpoolIsFull =
    "the crash buffer's file system has no room to spare, so a kill would lose the last 250 ms of "
    "some threads. Free some space there, or set GPROF_OUTPUT and GPROF_SPOOL to roomier folders";

// How producers and the writer get each other's attention.
struct WriterLink {
  Wakeup work;
  std::atomic<bool> frame_wanted{false};
  Wakeup progress;
  std::atomic<uint32_t> frames{0};  // The number of trace frames committed so far.
  std::atomic<bool> closed{false};  // No ring will be drained again.
  std::atomic<bool> spool_may_grow{true};

  void AskForFrame() {
    if (!frame_wanted.exchange(true)) work.Notify();
  }
};

class Channel {
 public:
  // How long a producer waits for room, once for each stall, before it starts to drop events.
  static constexpr uint64_t kTimeout = kSecond;
  static constexpr int kMostTimeouts = 10;  // In a row, while the writer is making progress.

  // `memory` is zeroed and of size.Bytes(). Returns null if out of memory. Async-signal-safe.
  // Channels are never freed, and a forked child has none of its parent's.
  static Channel* Create(void* memory, ChannelSize size, ChannelUse use, WriterLink& link);
  // The same, for memory that is a sparse file's. Also returns null if its disk is full.
  static Channel* CreateSparse(void* memory, ChannelSize size, ChannelUse use, WriterLink& link);

  // For the producer. Later events belong to thread `tid`.
  void SetOwner(uint32_t tid) {
    if (tid == owner_) return;
    owner_ = tid;
    checked_until_ = 0;
  }

  // For the producer. Gives the event the stack that an earlier one had under this key, if the
  // dictionary still has it. The event must then be emitted here, and soon.
  bool AttachKnownStack(PendingEvent& event, uint64_t key) const {
    event.known_generation_ = dictionary_.Generation();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    event.known_stack_ = EmittingAt() != 0 ? 0 : dictionary_.Find(key);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (event.known_generation_ != dictionary_.Generation()) event.known_stack_ = 0;
    if (event.known_stack_ != 0) event.fields_ |= Bit(Field::kStack);
    return event.known_stack_ != 0;
  }

  // For the producer. Records the event, or counts it as dropped and returns false. It takes no
  // lock. It makes system calls only when the ring is half full or the dictionary is full, and may
  // then wait for the writer. With a `label_key`, EmitIfKnown finds the event's label later.
  // What `begins_now` begins only after any such delay, which is not the program's.
  [[gnu::always_inline]] bool Emit(const PendingEvent& event, uint64_t time, uint64_t label_key = 0,
                                   bool begins_now = false) {
    const Outline outline{event.kind,
                          event.flags_,
                          event.fields_,
                          event.name_,
                          event.attributes.Head(),
                          event.attributes.Tail()};
    Dictionary::Demand demand{
        2 + event.functions_.size(),
        outline.name.size() + outline.head.size() + outline.tail.size() + event.stack_.size()};
    for (const ScriptFunction& function : event.functions_) {
      demand.bytes += function.name.size() + function.file.size();
    }
    const bool interns = outline.HasLabel() || outline.HasStack();
    // A signal handler of the program's may have interrupted this very function.
    if (EmittingAt() != 0) [[unlikely]] {
      CountLoss(LossReason());
      return false;
    }
    emitting_at_.store(arch::StackPointer(), std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    bool room = head_ < checked_until_ && (!interns || dictionary_.HasRoom(demand));
    if (!room) [[unlikely]] {
      room = MakeRoom(demand, time);
      if (begins_now) time = Ticks();
    }
    if (room) Append(outline, event, time, label_key);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    EndEmit();
    return room;
  }

  // For the producer. Records an event without spelling out its label, which an earlier one had
  // under this key. The key is a hash that no other label or stack has. Returns false, having done
  // nothing, unless the label and any stack are still known and there is room at hand.
  [[gnu::always_inline]] bool EmitIfKnown(const PendingEvent& event, uint64_t time,
                                          uint64_t label_key) {
    format::RecordHeader record{.kind = event.kind, .flags = event.flags_, .fields = event.fields_};
    if (EmittingAt() != 0) return false;
    emitting_at_.store(arch::StackPointer(), std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    record.label = dictionary_.Find(label_key);
    const bool is_known = record.label != 0 && head_ < checked_until_ &&
                          ((record.fields & Bit(Field::kStack)) == 0 || HasKnownStack(event));
    if (is_known) Publish(record, event.known_stack_, event, time);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    EndEmit();
    return is_known;
  }

  // For the producer: the stack pointer of a call to Emit that is under way, or 0.
  uint64_t EmittingAt() const { return emitting_at_.load(std::memory_order_relaxed); }
  // Also for a call that a signal handler has jumped out of. Its event is then whole or absent.
  void EndEmit() { emitting_at_.store(0, std::memory_order_relaxed); }

  // For the writer.
  format::ChannelHeader& Header() { return header_; }
  void Release(uint64_t position) { tail_.store(position, std::memory_order_release); }
  Channel* next = nullptr;  // In the recorder's list.

 private:
  static constexpr uint64_t kPrefetchWords = 64;

  Channel(format::ChannelHeader& header, std::span<Dictionary::Slot> index,
          std::span<Dictionary::Alias> aliases, ChannelUse use, WriterLink& link);

  void Put(uint64_t& position, uint64_t word) { ring_[position++ & ring_mask_] = word; }

  // The parts of an event that are copied before the fence, after which the compiler would forget
  // what it knows of them. Most of Append then folds away in each hook.
  struct Outline {
    Kind kind;
    uint8_t flags;
    uint16_t fields;
    std::string_view name, head, tail;
    bool HasLabel() const { return !name.empty() || !head.empty(); }
    bool HasStack() const { return (fields & Bit(Field::kStack)) != 0; }
  };

  [[gnu::always_inline]] void Append(const Outline& outline, const PendingEvent& event,
                                     uint64_t time, uint64_t label_key) {
    format::RecordHeader record{
        .kind = outline.kind, .flags = outline.flags, .fields = outline.fields};
    if (outline.HasLabel())
      record.label = dictionary_.Intern(outline.name, outline.head, outline.tail);
    if (label_key != 0 && dictionary_.Find(label_key) == 0) {
      dictionary_.AddAlias(label_key, record.label);
    }
    uint32_t stack = 0;
    if (outline.HasStack()) stack = HasKnownStack(event) ? event.known_stack_ : InternStack(event);
    Publish(record, stack, event, time);
  }

  bool HasKnownStack(const PendingEvent& event) const {
    return event.known_stack_ != 0 && event.known_generation_ == dictionary_.Generation();
  }

  [[gnu::always_inline]] void Publish(format::RecordHeader record, uint32_t stack,
                                      const PendingEvent& event, uint64_t time) {
    uint64_t position = head_;
    const auto put = [&, ring = ring_, mask = ring_mask_](uint64_t word) {
      ring[position++ & mask] = word;
    };
    // The writer's core had this part of the ring last.
    __builtin_prefetch(&ring_[(position + kPrefetchWords) & ring_mask_], 1);
    put(std::bit_cast<uint64_t>(record));
    put(time);
    if ((record.fields & Bit(Field::kStack)) != 0) put(stack);
    for (unsigned rest = record.fields & ~Bit(Field::kStack); rest != 0; rest &= rest - 1) {
      put(event.values_[std::countr_zero(rest)]);
    }
    head_ = position;
    format::Store(header_.head, position);
  }

  uint32_t InternStack(const PendingEvent& event);
  bool MakeRoom(Dictionary::Demand demand, uint64_t time);
  bool AllocatePages(Dictionary::Demand demand);
  bool Drop();
  bool AwaitTail(uint64_t position);
  format::Loss LossReason() const;

  // Only the producer uses these members.
  format::ChannelHeader& header_;
  uint64_t* const ring_;
  const uint64_t ring_mask_;
  uint64_t head_ = 0;
  uint64_t checked_until_ = 0;  // A record that starts before this position needs no MakeRoom.
  std::atomic<uint64_t> emitting_at_{0};
  // Records before this position refer to the dictionary's other half.
  uint64_t generation_start_ = 0;
  uint32_t owner_ = 0, recorded_owner_ = 0;
  uint64_t gap_ = 0;              // Events dropped since the last record.
  uint64_t stalled_at_ = kNever;  // The tail that we last gave up waiting on.
  const ChannelUse use_;
  WriterLink& link_;
  Dictionary dictionary_;
  SparseRegion ring_pages_, dictionary_pages_[2];

  alignas(64) std::atomic<uint64_t> tail_{0};  // Everything before it is in the trace.
};

}  // namespace gpuprof
