// Where CPython keeps what we read. Every offset that differs between its versions is here.
#pragma once

#include <cstdint>
#include <string>

namespace gpuprof::python {

// Offsets in bytes. An offset that a version lacks is 0 and unused.
struct Layout {
  int minor = 0;  // The x of 3.x, or 0 when there is no interpreter that we can read.

  // In a thread state: the innermost frame or, in 3.11 and 3.12, the C frame that points to it.
  uint32_t thread_frame, c_frame_current, c_frame_previous;
  uint32_t thread_handle;  // In a thread state: the thread's pthread_t.
  // In a frame. `instruction` is an index before 3.11, and then a pointer. `entry` is what marks
  // the boundary with C: a flag in 3.11, and then the frame's owner.
  uint32_t frame_previous, frame_code, frame_instruction, frame_entry;
  uint32_t code_name, code_file, code_first_line, code_lines, code_instructions;
  uint32_t ascii_text, unicode_text;

  // Before 3.11, the function that runs Python frames, as a range of format::StackFrame.
  uint64_t evaluator_start, evaluator_end;

  uint64_t code_type, string_type, bytes_type;
  void* (*this_thread_state)();
  int (*is_finalizing)();
  void* (*main_interpreter)();
  void* (*first_thread_state)(void* interpreter);
};

// The same in every supported version.
inline constexpr uint32_t kObjectType = 8;
inline constexpr uint32_t kObjectSize = 16;
inline constexpr uint32_t kBytesText = 32;
inline constexpr uint32_t kStringState = 32;
inline constexpr uint32_t kNextThreadState = 8;
// From 3.12 the interpreter puts a frame of its own on the C stack each time C calls it.
inline constexpr uint8_t kFirstOwnerOnCStack = 3;
inline constexpr uint64_t kReferenceTagBits = 3;

inline constexpr size_t kMaxFrames = 256;  // The most Python frames that a stack keeps.

// Looks for an interpreter, which need not have started, where dlsym looks for `library`. Returns
// an empty string, also if there is none, or else the version of one that we cannot read.
std::string FindInterpreter(void* library, Layout& layout);

}  // namespace gpuprof::python
