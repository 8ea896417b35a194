// The `python` source: a thread's stack with Python frames in their place among the native ones.
// In a program without Python, or with the source off, it is just the native stack.
#pragma once

#include <pthread.h>
#include <ucontext.h>

#include <optional>

#include "collector/channel/channel.h"
#include "inject/python/frame_reader.h"
#include "inject/session/source_hooks.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {

extern const SourceHooks kPythonHooks;

// A number, never 0, for the calling thread's innermost Python frame and its instruction. It stays
// the same throughout one call to C, except while that calls back into Python.
uint64_t PythonPlace();

// Async-signal-safe. It takes about 40 KiB, and must outlive the event's emission.
class MergedStack {
 public:
  // Gives the event the calling thread's stack: as of the signal, or with no `context`, as of now.
  void AttachTo(PendingEvent& event, const ucontext_t* context, StackBounds bounds) {
    AttachOwn(event, context, bounds, context != nullptr);
  }
  // As of now, where the interpreter may be in the middle of anything.
  void AttachAnywhere(PendingEvent& event, StackBounds bounds) {
    AttachOwn(event, nullptr, bounds, true);
  }

  // As of now, for an event that is about to go to `channel`. A stack that this has had before is
  // only recognised, which takes a tenth of the time. Not for our own signal handler.
  void AttachCaller(PendingEvent& event, StackBounds bounds, const Channel& channel);

  // That of a blocked thread: see UnwindBlocked. For the writer only, and not async-signal-safe.
  void AttachBlocked(PendingEvent& event, pthread_t thread, arch::FrameRegisters registers,
                     StackBounds bounds);

  static MergedStack* Create();  // Never freed. Null if out of memory.

 private:
  using Native = std::span<const format::StackFrame>;
  // Returns the thread state whose Python frames it took, or 0.
  uint64_t AttachOwn(PendingEvent& event, const ucontext_t* context, StackBounds bounds,
                     bool interrupted);
  uint64_t DigestOfNative(StackBounds bounds);
  void AnchorBySymbol(Native native, std::span<python::Frame> frames) const;
  void Merge(PendingEvent& event, Native native, python::FrameReader::Result python, bool inferred);

  KnownWalks* known_walks_ = nullptr;
  bool is_recognising_ = false;     // For a signal handler to see.
  std::atomic<uint32_t> takes_{0};  // See PendingEvent::SetStackKey.
  StackBuffer native_;
  FrameEnds native_ends_;
  StackBuffer merged_;
  std::optional<python::FrameReader> reader_;
  python::Frame python_[python::kMaxFrames];
  ScriptFunction functions_[python::kMaxFrames];
};

}  // namespace gpuprof
