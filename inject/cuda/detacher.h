// Finalises CUPTI. cuptiFinalize must run in an exit callback, on a thread of the program's, and
// waits for all GPU work. So for GPROF_DETACH it is called only at the exit of a synchronisation
// that has left no work running.
//
// The supervisor calls Watch as recording stops. The flusher calls Offer once it has every record.
// The first suitable synchronisation then takes the offer, unless it has timed out.
#pragma once

#include <atomic>
#include <optional>

#include "collector/base/wakeup.h"
#include "inject/cuda/call_table.h"
#include "inject/cuda/cupti_library.h"
#include "inject/cuda/driver.h"

namespace gpuprof::cuda {

class Detacher {
 public:
  explicit Detacher(const Cupti& cupti) : cupti_(cupti) {}

  // From now on, calls are to be reported to NoteWork and NoteReturn.
  void Watch();
  bool Watching() const { return state_.load(std::memory_order_relaxed) != State::kOff; }
  // `stream` is empty if it is not known.
  void NoteWork(CUcontext context, std::optional<CUstream> stream);
  // For an outermost call that succeeded, while no stream capture is open.
  void NoteReturn(CallTraits traits, const CUpti_CallbackData& data);

  // For the flusher, once it has all records. Waits a while for a thread to finalise. Returns false
  // if none has, and none will; the caller may then use CUPTI again.
  bool Offer();
  // The process is exiting, or another client needs CUPTI: no thread will start to finalise, and
  // Offer's caller is to do nothing.
  void Cancel();
  bool HasFinalised() const { return state_ == State::kTaken; }

 private:
  enum class State : uint8_t { kOff, kWatching, kOffered, kTaken };
  // context_ and stream_ are 1 more than the handle that all work since Watch has used, or else one
  // of these.
  static constexpr uintptr_t kNoWork = 0, kSeveral = UINTPTR_MAX;

  const Cupti& cupti_;
  std::atomic<State> state_{State::kOff};
  std::atomic<bool> cancelled_{false};
  std::atomic<uintptr_t> context_{kNoWork}, stream_{kNoWork};
  Wakeup wakeup_;
};

// Finalises a CUPTI that has no subscriber, from the exit callback of a call that this thread of
// the program's makes for the purpose. Waits for all GPU work. Returns whether CUPTI did it.
bool FinaliseNow(const Cupti& cupti, const Driver& driver);

}  // namespace gpuprof::cuda
