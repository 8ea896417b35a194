// The nesting of API calls, their correlation ids, and what the observer and the log hear of them.
#include "tests/standin/driver/driver.h"
#include "tests/standin/settings.h"
#include "tests/standin/truth_log.h"

namespace gpuprof::standin {
namespace {

std::atomic<Observer*> attached_observer;
thread_local Call* innermost = nullptr;

uint32_t NextCorrelation() {
  static std::atomic<uint32_t> next = GetSettings().first_correlation;
  return next.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

void Attach(Observer* observer) { attached_observer = observer; }
Observer* AttachedObserver() { return attached_observer; }
const Call* InnermostCall() { return innermost; }

void BeginCall(Call& call) {
  call.outer = std::exchange(innermost, &call);
  if (call.outer != nullptr) call.per_thread_stream |= call.outer->per_thread_stream;
  Observer* observer = attached_observer;
  if (observer == nullptr && !Logging()) return;
  if (!call.recorded) {
    call.correlation = call.outer != nullptr ? call.outer->correlation : NextCorrelation();
    call.context = driver::CurrentContextOrNull();
  }
  if (Logging()) call.start = Now();
  if (observer != nullptr) observer->CallBegan(call);
}

void EndCall(Call& call) {
  if (call.entry_reported) {
    if (!call.recorded) call.context = driver::CurrentContextOrNull();
    AttachedObserver()->CallEnded(call);
  }
  innermost = call.outer;
  if (!Logging()) return;
  LogLine("call")
      .Add("name", call.api.name)
      .Add("domain", call.api.domain == Domain::kDriver ? "driver" : "runtime")
      .Add("id", call.api.id)
      .Add("correlation", call.correlation)
      .AddJson("nested", call.outer != nullptr ? "true" : "false")
      .Add("start", call.start)
      .Add("end", Now())
      .Add("result", call.result);
}

namespace driver {

bool PerThreadStream() { return innermost != nullptr && innermost->per_thread_stream; }
uint32_t CurrentCorrelation() { return innermost->correlation; }

}  // namespace driver
}  // namespace gpuprof::standin
