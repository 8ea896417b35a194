#include "tests/standin/cupti/buffers.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <thread>
#include <unordered_map>
#include <utility>

#include "tests/standin/cupti/rules.h"
#include "tests/standin/settings.h"
#include "tests/standin/truth_log.h"

namespace gpuprof::standin::cupti {
namespace {

constexpr int64_t kMillisecond = 1'000'000;

struct Slot {
  size_t offset;
  size_t size;
  bool timed;
  Timing timing;
};

struct Buffer {
  uint8_t* data = nullptr;
  size_t size = 0;
  size_t max_records = 0;
  size_t used = 0;
  pthread_t filler{};
  bool full = false;
  int64_t complete_at = 0;
  std::vector<Slot> slots;
  // Once it is due.
  const char* cause = nullptr;
  int64_t unfinished = 0;
  int64_t due_at = 0;
};

struct State {
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  bool per_thread = CUPTI_API_VERSION >= 130000;
  bool worker_started = false;
  std::list<Buffer> held;
  std::list<Buffer> late;  // Flushed, and left for the worker to return.
  std::unordered_map<pthread_t, Buffer*> filling;
  size_t drops = 0;
  ClockHistory clock;
};

// Access to the state. Only a buffer callback can hold it for long, so a long wait means that the
// callback wants a lock whose owner is inside CUPTI.
class Locked {
 public:
  Locked() {
    constexpr int64_t kStepMs = 50;
    if (pthread_mutex_trylock(&mutex_) == 0) return;
    for (uint64_t waited = 0; waited < GetSettings().deadlock_ms; waited += kStepMs) {
      // The program may have replaced clock_gettime, but the kernel judges the deadline.
      timespec deadline{};
      syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &deadline);
      const int64_t nanoseconds = deadline.tv_nsec + kStepMs * kMillisecond;
      deadline = {deadline.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
      if (pthread_mutex_clocklock(&mutex_, CLOCK_MONOTONIC, &deadline) == 0) return;
    }
    Violation("lock-inversion", "a buffer callback is stuck, and CUPTI's lock with it");
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { pthread_mutex_unlock(&mutex_); }

  State& operator*() const {
    static auto& state = *new State;
    return state;
  }
  State* operator->() const { return &**this; }

 private:
  static inline pthread_mutex_t mutex_ = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
};

Buffer& Request(State& state, pthread_t filler) {
  Buffer buffer{.filler = filler};
  {
    const CallbackScope scope(CallbackKind::kBuffer);
    state.request(&buffer.data, &buffer.size, &buffer.max_records);
  }
  if (buffer.data == nullptr || buffer.size == 0) {
    Violation("null-buffer", "a request was declined, which crashes CUPTI before 12.9");
  }
  if (reinterpret_cast<uintptr_t>(buffer.data) % 8 != 0) {
    Violation("misaligned-buffer", "a buffer is not aligned to 8 bytes");
  }
  for (const Buffer& other : state.held) {
    if (buffer.data < other.data + other.size && other.data < buffer.data + buffer.size) {
      Violation("reused-buffer", "a buffer overlaps one that CUPTI still holds");
    }
  }
  return *(state.filling[filler] = &state.held.emplace_back(std::move(buffer)));
}

void Close(State& state, Buffer& buffer) {
  if (!std::exchange(buffer.full, true)) state.filling.erase(buffer.filler);
}

// An unfinished record has no end, and no start if it is still queued.
void FillInTimes(const State& state, Buffer& buffer, int64_t now) {
  const Settings& settings = GetSettings();
  for (const auto& [position, size, timed, timing] : buffer.slots) {
    if (!timed || timing.lost) continue;
    const int64_t offset =
        state.clock.OffsetAt(settings.convert_at_delivery != 0 ? kNever : timing.start) -
        static_cast<int64_t>(settings.clock_skew_ns);
    const std::array<int64_t, 2> times = {timing.start <= now ? timing.start + offset : 0,
                                          timing.end <= now ? timing.end + offset : 0};
    std::memcpy(buffer.data + position + timing.place, times.data(), sizeof(times));
    if (timing.end <= now) continue;
    ++buffer.unfinished;
    if (settings.unfinished_stops_walk != 0) std::memset(buffer.data + position, 0, size);
  }
}

// Moves the records to follow each other in the order of their slots.
void Repack(Buffer& buffer) {
  const std::vector<uint8_t> original(buffer.data, buffer.data + buffer.used);
  buffer.used = 0;
  buffer.complete_at = 0;
  for (Slot& slot : buffer.slots) {
    std::memcpy(buffer.data + buffer.used, &original[slot.offset], slot.size);
    slot.offset = std::exchange(buffer.used, buffer.used + slot.size);
    buffer.complete_at = std::max(buffer.complete_at, slot.timing.end);
  }
}

void Seal(const State& state, Buffer& buffer, int64_t now, const char* cause) {
  buffer.cause = cause;
  FillInTimes(state, buffer, now);
  if (GetSettings().reorder != 0) {
    std::ranges::reverse(buffer.slots);
    Repack(buffer);
  }
  std::memset(buffer.data + buffer.used, kPoisonByte,
              std::min(sizeof(Record::bytes), buffer.size - buffer.used));
}

void Return(const State& state, const Buffer& buffer) {
  if (Logging()) {
    LogLine("buffer")
        .Add("cause", buffer.cause)
        .Add("records", buffer.slots.size())
        .Add("unfinished", buffer.unfinished);
  }
  const CallbackScope scope(CallbackKind::kBuffer);
  state.complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
}

template <typename Predicate>
void ReturnIf(State& state, const char* cause, int64_t delay, const Predicate& is_due) {
  if (state.held.empty()) return;
  state.clock.Sample();
  const int64_t now = Now();
  std::list<Buffer> due;
  for (auto next = state.held.begin(); next != state.held.end();) {
    const auto buffer = next++;
    if (!is_due(*buffer, now)) continue;
    Close(state, *buffer);
    Seal(state, *buffer, now, cause);
    buffer->due_at = now + delay;
    due.splice(GetSettings().reorder != 0 ? due.begin() : due.end(), state.held, buffer);
  }
  if (delay != 0) state.late.splice(state.late.end(), due);
  for (const Buffer& buffer : due) Return(state, buffer);
  if (state.held.empty()) state.clock.ForgetThePast();
}

void ReturnLateBuffers(State& state) {
  for (; !state.late.empty() && state.late.front().due_at <= Now(); state.late.pop_front()) {
    Return(state, state.late.front());
  }
}

// While work is queued it looks often, so that a step of the clock is dated to the millisecond.
void Work() {
  pthread_setname_np(pthread_self(), "cupti-worker");
  while (CurrentPhase() != Phase::kTornDown) {
    bool busy = false;
    {
      const Locked state;
      ReturnLateBuffers(*state);
      ReturnIf(*state, "automatic", 0, [&](const Buffer& buffer, int64_t now) {
        busy |= buffer.full || buffer.complete_at > now;
        return buffer.full && buffer.complete_at <= now;
      });
    }
    SleepFor(busy ? kMillisecond : 5 * kMillisecond);
  }
}

}  // namespace

void SetBufferCallbacks(CUpti_BuffersCallbackRequestFunc request,
                        CUpti_BuffersCallbackCompleteFunc complete) {
  const Locked state;
  state->request = request;
  state->complete = complete;
  state->clock.Sample();
  if (!std::exchange(state->worker_started, true)) std::thread(Work).detach();
}

bool HasBufferCallbacks() { return Locked()->request != nullptr; }
void SetPerThreadBuffers(bool per_thread) { Locked()->per_thread = per_thread; }
bool HasPerThreadBuffers() { return Locked()->per_thread; }
void SetClock(ClockHistory::Clock clock) { Locked()->clock.UseClock(clock); }
void CountDrop() { ++Locked()->drops; }
size_t TakeDropCount() { return std::exchange(Locked()->drops, 0); }

void AddRecord(const Record& record) {
  const Locked state;
  if (state->request == nullptr) return;
  state->clock.Sample(record.timed ? record.timing.start : INT64_MAX);
  const pthread_t filler = state->per_thread ? pthread_self() : pthread_t{};
  const auto found = state->filling.find(filler);
  Buffer* buffer = found != state->filling.end() ? found->second : nullptr;
  if (buffer != nullptr && buffer->used + record.size > buffer->size) Close(*state, *buffer);
  if (buffer == nullptr || buffer->full) buffer = &Request(*state, filler);
  if (record.size > buffer->size) {
    ++state->drops;
    return;
  }
  std::memcpy(buffer->data + buffer->used, record.bytes.data(), record.size);
  buffer->slots.push_back({buffer->used, record.size, record.timed, record.timing});
  buffer->used += record.size;
  buffer->complete_at = std::max(buffer->complete_at, record.timing.end);
  if (buffer->slots.size() == buffer->max_records) Close(*state, *buffer);
}

void Flush(bool forced) {
  ReturnIf(*Locked(), forced ? "forced" : "flush", GetSettings().late_delivery_ms * kMillisecond,
           [&](const Buffer& buffer, int64_t now) { return forced || buffer.complete_at <= now; });
}

void AbandonBuffers() {
  const Locked state;
  state->request = nullptr;
  state->filling.clear();
  state->held.clear();
  state->late.clear();
}

// They are not counted as dropped.
void DropPendingRecords(CUpti_ActivityKind kind) {
  const Locked state;
  for (Buffer& buffer : state->held) {
    std::erase_if(buffer.slots, [&](const Slot& slot) {
      return std::memcmp(buffer.data + slot.offset, &kind, sizeof(kind)) == 0;
    });
    Repack(buffer);
  }
}

void LoseTimesOf(uint32_t context) {
  const Locked state;
  for (Buffer& buffer : state->held) {
    for (Slot& slot : buffer.slots) slot.timing.lost |= slot.timing.context == context;
  }
}

// The buffer belongs to a client that registered earlier. It is static, so freeing it aborts.
void DeliverForeignBuffer(const Operation& operation) {
  Operation foreign{.start = operation.start, .end = operation.start, .name = "foreign_kernel"};
  const Record record = OperationRecord(foreign, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  alignas(16) static std::array<uint8_t, 1024> storage;
  Buffer buffer{.data = &storage[16],
                .size = storage.size() - 16,
                .used = record.size,
                .slots = {{0, record.size, true, record.timing}}};
  std::memcpy(buffer.data, record.bytes.data(), record.size);
  const Locked state;
  if (state->request == nullptr) return;
  Seal(*state, buffer, operation.start, "foreign");
  Return(*state, buffer);
}

// As torch.profiler does when it starts. Even the buffers already lent go to the newcomer.
void LetAnotherClientTakeTheBuffers() {
  LogEvent("buffers_taken");
  SetBufferCallbacks(
      [](uint8_t** data, size_t* size, size_t* max_records) {
        *size = size_t{1} << 20;
        *data = new uint8_t[*size];
        *max_records = 0;
      },
      // It cannot tell its own buffers from the first client's, so it frees none.
      [](CUcontext, uint32_t, uint8_t*, size_t, size_t) {});
}

}  // namespace gpuprof::standin::cupti
