// A library that dlopen has loaded may go away again, as when a program only asks for its version.
// So such an interpreter is first a *candidate*, which we hold open until the next dlclose. Once it
// has been initialised it becomes known, and we hold it open for good.
#include "inject/python/interpreter.h"

#include "inject/linking/hook.h"
#include "inject/python/fork_warning.h"
#include "inject/python/known_frames.h"
#include "inject/python/own_state.h"
#include "inject/python/runtime_state.h"
#include "inject/session/gate.h"
#include "inject/session/session.h"

namespace gpuprof::python {
namespace {

constexpr uint64_t kCandidatePoll = 10 * kMillisecond;

// Only BeforeUnload waits for this lock, and briefly. Others leave their work undone without it.
constinit std::atomic<bool> busy{false};
constinit std::atomic<bool> looking{false};
constinit std::atomic<void*> candidate{nullptr};
using Predicate = int (*)();
constinit Predicate is_initialised = nullptr;
constinit const std::string* unreadable_version = nullptr;

void NoteUnreadable(bool print) {
  if (unreadable_version == nullptr) return;
  const MessageParts words = {"stacks have no Python frames: this build of Python ",
                              *unreadable_version,
                              " cannot be read. Releases of CPython 3.9 to 3.15 can; "
                              "GPROF_TRACE=-python silences this"};
  if (StoreRemark(words) && print) LogWarning(words);
}

// Returns whether the_layout now describes an interpreter.
bool Study(void* library) {
  PreventForkWarning(library);
  if (!IsEnabled(Source::kPython)) return false;
  the_layout = {};
  std::string version = FindInterpreter(library, the_layout);
  if (!version.empty()) unreadable_version = new std::string(std::move(version));
  NoteUnreadable(true);
  if (the_layout.minor == 0) return false;
  WatchGilReleases();
  CreateKnownFrames();
  return true;
}

void Start() {
  if (ThePlan().sources.Empty()) return;
  looking = NextDlsym()(RTLD_DEFAULT, "Py_GetVersion") == nullptr;
  if (!looking) layout_is_known = Study(RTLD_DEFAULT);
}

void Consider(void* library) {
  void* function = NextDlsym()(library, "Py_IsInitialized");
  Dl_info place{};
  if (function == nullptr || dladdr(function, &place) == 0) return;
  looking = false;
  void* interpreter = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (interpreter == nullptr) return;
  if (!Study(interpreter)) return (void)dlclose(interpreter);
  is_initialised = reinterpret_cast<Predicate>(function);
  candidate = interpreter;
  if (Recorder* recorder = TheRecorder()) recorder->RequestBackgroundWork();
}

// The caller holds the lock. Returns whether there is still a candidate.
bool PromoteCandidate() {
  if (candidate != nullptr && is_initialised() != 0) {
    layout_is_known = true;
    candidate = nullptr;
  }
  return candidate != nullptr;
}

uint64_t PollCandidate() {
  if (candidate != nullptr && !busy.exchange(true)) {
    PromoteCandidate();
    busy = false;
  }
  return candidate != nullptr ? SteadyNs() + kCandidatePoll : kNever;
}

// The first threads of a candidate may start before the next poll.
void LocateStateOfNewThread(ThreadSlot& /*thread*/) {
  if (!IsKnown()) PollCandidate();
  if (IsKnown()) LocateOwnState();
}

}  // namespace

void BeforeLookup(void* library) {
  if (!looking) return (void)PollCandidate();
  // Allocators and sanitizers look these up as they start, when a failed lookup could not allocate.
  if (library == RTLD_NEXT || library == RTLD_DEFAULT || gate.pid == 0) return;
  if (busy.exchange(true)) return;
  const ErrnoGuard errno_guard;
  try {
    if (looking) Consider(library);
  } catch (const std::bad_alloc&) {
    StoreRemark({"stacks have no Python frames: out of memory"});
  }
  busy = false;
}

void BeforeUnload() {
  if (candidate == nullptr) return;
  // Whoever holds the lock while there is a candidate is only polling.
  for (int tries = 0; busy.exchange(true); ++tries) {
    if (tries == 1000) return;
    Pause(20'000);
  }
  void* unused = PromoteCandidate() ? candidate.exchange(nullptr) : nullptr;
  looking = unused != nullptr;
  busy = false;
  if (unused != nullptr) dlclose(unused);
}

constinit const SourceHooks kInterpreterHooks{
    .start = Start,
    .open = [] { NoteUnreadable(false); },
    .reset_in_child = [] { busy = false; },
    .background_work = [] { TheRecorder()->ScheduleBackgroundWork(PollCandidate()); },
    .dormant_work = [](uint64_t& due) { due = std::min(due, PollCandidate()); },
    .thread_begins = LocateStateOfNewThread};

}  // namespace gpuprof::python
