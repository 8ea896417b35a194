// A thread's stack, with Python frames in their place among the native ones. In a program without
// Python, or with the `python` source off, it is just the native stack.
//
// The unwinder gives each native frame's *end*: the address just above its part of the thread's
// stack. The frame reader gives each Python frame's *anchor*: an address inside the native frame of
// the interpreter call that runs it. Both lists are innermost first, so merging them by address
// puts each Python frame just inside its interpreter call. Before 3.11 frames have no anchor, and
// are paired with the native frames of the evaluator by counting.
//
// A call's stack is usually one that the thread has had before. AttachCaller therefore first makes
// a key, from a digest of the native stack (unwind/known_walks.h) and a fingerprint of the Python
// frames (python/fingerprints.h). If the channel knows the key, nothing is walked or read.
//
// PyTorch's autograd threads run no Python, so they take the Python frames of the thread that waits
// in backward(), behind a marker that says so.
#pragma once

#include <pthread.h>
#include <ucontext.h>

#include <optional>

#include "collector/channel/channel.h"
#include "inject/python/frame_reader.h"
#include "inject/unwind/last_walk.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {

// A number, never 0, for the calling thread's innermost Python frame and its instruction. It stays
// the same throughout one call to C, except while that calls back into Python.
uint64_t PythonPlace();

// Room for one stack. It takes about 70 KiB, and must outlive the event's emission. The methods are
// async-signal-safe, except for AttachBlocked.
class MergedStack {
 public:
  // Gives the event the calling thread's stack: as of the signal, or with no `context`, as of now.
  // With a context, and in AttachFrom, no handler may use this object meanwhile.
  void AttachTo(PendingEvent& event, const ucontext_t* context, StackBounds bounds) {
    const Native native = context != nullptr ? UnwindFromSignal(*context, bounds, native_,
                                                                EndsIfNeeded(), &last_walk_)
                                             : UnwindFromHere(bounds, native_, EndsIfNeeded());
    AttachOwn(event, native, context != nullptr);
  }
  // Takes the stack from a function that is still running, where the interpreter may be in the
  // middle of anything.
  void AttachFrom(PendingEvent& event, const arch::FrameRegisters& registers, StackBounds bounds) {
    AttachOwn(event, UnwindFrom(registers, bounds, native_, EndsIfNeeded(), &last_walk_), true);
  }

  // Takes the stack as of now, for an event that is about to go to `channel`. A stack that has been
  // seen before is only recognised, which takes a tenth of the time. Not for our own signal
  // handler.
  void AttachCaller(PendingEvent& event, StackBounds bounds, const Channel& channel);

  // Takes the stack of another thread, which is blocked: see UnwindBlocked. For the writer only.
  void AttachBlocked(PendingEvent& event, pthread_t thread, arch::FrameRegisters registers,
                     StackBounds bounds);

  static MergedStack* Create();  // Never freed. Null if out of memory.

 private:
  using Native = std::span<const format::StackFrame>;
  // Decides whether the next stack has Python frames, which need the native frames' ends.
  FrameEnds* EndsIfNeeded();
  // Adds the calling thread's Python frames. Returns the thread state that they came from, or 0.
  uint64_t AttachOwn(PendingEvent& event, Native native, bool interrupted);
  uint64_t DigestOfNative(StackBounds bounds, size_t& depth);
  void AnchorBySymbol(Native native, std::span<python::Frame> frames) const;
  void Merge(PendingEvent& event, Native native, python::FrameReader::Result python, bool inferred);

  KnownWalks* known_walks_ = nullptr;
  bool with_python_ = false;
  bool is_recognising_ = false;     // Keeps a signal handler out of known_walks_.
  std::atomic<uint32_t> takes_{0};  // See PendingEvent::SetStackKey.
  LastWalk last_walk_;
  StackBuffer native_;
  FrameEnds native_ends_;
  StackBuffer merged_;
  std::optional<python::FrameReader> reader_;
  python::Frame python_[python::kMaxFrames];
  ScriptFunction functions_[python::kMaxFrames];
};

}  // namespace gpuprof
