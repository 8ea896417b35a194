// What a stack is busy with, and in which library, in terms that its user can act on.
#pragma once

#include <cstdint>
#include <string_view>

#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// It is independent of the thread's state: a thread that waits for a compiler is compiling.
enum class ActivityKind : uint8_t {
  kComputing,  // None of the others.
  kImporting,  // It loads a module or a shared library.
  kCompiling,  // It traces, compiles or tunes code at run time.
  kSpinning,   // It waits on the CPU.
  kCommunicating,
  kCollecting,  // Python's garbage.
};

std::string_view ActivityName(ActivityKind activity);

// What it means if a Python program blocks in a stack.
enum class PythonWait : uint8_t {
  kNone,
  kInTask,       // The user's code runs in an event loop of asyncio's, so no other task can.
  kOfEventLoop,  // None of its tasks is ready.
};

struct StackActivity {
  ActivityKind activity = ActivityKind::kComputing;
  // What is imported, whose compiler runs, or what the user's code called. It has no name while the
  // user's own code runs.
  CodeLibrary library;
  // The line that asked for it. A compiler may run the user's code to trace it, and this is the
  // line outside that.
  Name site;

  bool operator==(const StackActivity&) const = default;
};

// Tells importing, compiling and spinning by the frames alone.
StackActivity ActivityOf(const Stack& frames);

}  // namespace gpuprof
