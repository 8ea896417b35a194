#pragma once

#include <optional>
#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/model/event_source.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/stack_table.h"
#include "viewer-export/symbols/libraries.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

// Roots that stand in for a stack.
inline constexpr std::string_view kUnsampledFrame = "[kernel or unsampled]";
inline constexpr std::string_view kNoStackFrame = "[no stack]";
inline constexpr std::string_view kNoLaunchFrame = "[no launch]";

struct StackFrame : SourceFrame {
  bool is_user_code = false;
  bool is_inside_cuda = false;
  bool is_named = false;        // Not an offset or a placeholder.
  bool is_placeholder = false;  // It stands for code that is not known.
  bool is_python = false;
  bool is_interpreter = false;  // Native code of Python's own.
  bool is_inferred = false;     // It is another thread's.
  uint32_t location = 0;        // In its trace's StackTable.
  CodeLibrary library{};
};

inline StackFrame Placeholder(std::string_view text) {
  StackFrame frame{{Name(text)}};
  frame.is_placeholder = true;
  return frame;
}

// "function (file.py:line)" for Python, and the function alone for native code.
Name NameWithLine(const StackFrame& frame);
// The same without the line. Python has too many functions of one name to do without the file.
Name FunctionName(const StackFrame& frame);

// Which frames are shown, and which count as the user's.
struct StackOptions {
  std::vector<std::string> user_code;  // Absolute paths; empty for the default rule.
  bool interpreter_frames = false;
  bool inferred_steps = false;
};

using Stack = std::vector<StackFrame>;  // Outermost first.

// The stacks of one trace as people read them. Only addresses that are asked for get resolved.
// Any thread may ask.
class StackNames {
 public:
  StackNames(const EventSource& source, const StackTable& table, Symbolizer& symbolizer,
             const StackOptions& options, Notes& notes)
      : source_(source), table_(table), symbolizer_(symbolizer), options_(options), notes_(notes) {}

  // Without the profiler's frames. Never empty.
  Stack OfSample(StackId stack);
  // Ends with the call itself, in place of all that lies inside it.
  Stack OfCall(StackId stack, const Label& call);
  // Null for a frame that stands for a call or a gap.
  const Module* ModuleOf(const StackFrame& frame) const {
    const auto lock = table_.Lock();
    return table_.Locations()[frame.location].module;
  }

 private:
  Stack Expand(StackId stack);
  const Stack& FramesAt(uint32_t location);
  SourceFrames Resolve(const Module& module, uint64_t address);
  StackFrame GeneratedFrame(uint64_t address);

  const EventSource& source_;
  const StackTable& table_;
  Symbolizer& symbolizer_;
  const StackOptions& options_;
  Notes& notes_;
  // The table's lock is for these too.
  std::optional<ResolvedAddresses> packed_;
  std::optional<RecordedFunctions> recorded_;
  std::vector<std::optional<Stack>> locations_;
};

// The place in the code that an event is charged to.
struct Site {
  Name text;          // "function (file:line)", or as much of that as is known.
  Name without_line;  // The same for all the lines of a function.
  uint32_t line = 0;
  bool is_placeholder = false;
  bool has_stack = true;

  bool operator==(const Site& other) const { return text == other.text; }
  auto operator<=>(const Site& other) const { return text <=> other.text; }
};

// The innermost frame of the user's code. Without one it is the innermost named frame outside the C
// runtime, or "[in LIBRARY]". `skip` innermost frames are not candidates.
Site SiteOf(const Stack& stack, size_t skip = 0);

// Up to three of the user's lines that lead to `site`, innermost first. Each ends with a '\0'.
Name CallersOf(const Stack& stack, const Site& site);

// Where the user's innermost line has got to in the Python package that it called, if it called
// one. A framework can run a whole job within one such line.
Name CalleeOf(const Stack& stack);

// The `depth` innermost frames of the user's code, outermost first, joined by " > ".
Name UserFrames(const Stack& stack, size_t depth, size_t skip = 0);

}  // namespace gpuprof
