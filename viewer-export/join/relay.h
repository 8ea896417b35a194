// Takes the joined events of a trace to their handler, in order. While a core is idle, the handler
// runs there, a batch behind, so that decoding and joining need not wait for it.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "viewer-export/base/parallel.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// The labels and stacks in the events must stay valid until CatchUp or Abandon.
class Relay {
 public:
  explicit Relay(EventHandler& handler) : handler_(handler) {}

  // For an event that holds all of its own.
  template <auto kMethod, typename... Values>
  [[gnu::always_inline]] void Send(const Values&... values) {
    if (!Batches()) return (handler_.*kMethod)(values...);
    Add([values...](EventHandler& handler, const void* /*more*/) {
      (handler.*kMethod)(values...);
    });
  }
  [[gnu::always_inline]] void Send(const Communication& communication) {
    if (!Batches()) return handler_.OnCommunication(communication);
    AddCommunication(communication);
  }
  [[gnu::always_inline]] void Send(const Operation& operation, const Call* launch) {
    if (!Batches()) return handler_.OnOperation(operation, launch);
    AddOperation(operation, launch);
  }
  void Send(const Range& range, const Transfer& transfer);

  // Returns the handler once it has had all that was sent, and throws what it threw. Until the
  // next Send, this thread may call it, and change what it reads.
  EventHandler& CatchUp();
  // In place of CatchUp, after a failure.
  void Abandon() { conveyor_.reset(); }

 private:
  // It is followed by its closure and any further bytes, up to `size`.
  struct Header {
    void (*deliver)(EventHandler& handler, const Header& header);
    size_t size;
  };
  struct Batch {
    std::array<std::byte, 256 << 10> bytes;
    const std::byte* end;
  };
  static constexpr size_t kBatches = 8;  // Enough for the other side to sort or spill meanwhile.
  // So a short trace starts no thread.
  static constexpr size_t kEventsPerLook = 8192;

  [[gnu::always_inline]] bool Batches() {
    return next_ != nullptr || (--until_look_ == 0 && LookForCore());
  }
  bool LookForCore();

  // Returns where its `more` bytes are to go.
  template <typename Closure>
  void* Add(const Closure& closure, size_t more = 0) {
    struct alignas(Header) Record : Header {
      Closure closure;
    };
    static_assert(std::is_trivially_destructible_v<Record>);
    const auto deliver = [](EventHandler& handler, const Header& header) {
      const auto& record = static_cast<const Record&>(header);
      record.closure(handler, &record + 1);
    };
    const size_t size = sizeof(Record) + more;
    if (size > static_cast<size_t>(end_ - next_)) [[unlikely]] {
      PassOn();
    }
    return new (std::exchange(next_, next_ + size)) Record{{deliver, size}, closure} + 1;
  }
  void AddCommunication(const Communication& communication);
  void AddOperation(const Operation& operation, const Call* launch);
  void PassOn();
  void Fill(size_t slot);
  void Deliver(const Batch& batch);

  EventHandler& handler_;
  size_t until_look_ = kEventsPerLook;
  std::unique_ptr<Batch[]> batches_;
  Batch* open_ = nullptr;
  std::byte *next_ = nullptr, *end_ = nullptr;  // In that one, or null while events go directly.
  std::unique_ptr<Conveyor> conveyor_;
};

}  // namespace gpuprof
