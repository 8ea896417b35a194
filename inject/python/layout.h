// Where CPython keeps what we read. Every offset that differs between its versions is here.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace gpuprof::python {

// Offsets in bytes. An offset that a version lacks is 0 and unused.
struct Layout {
  int minor = 0;  // The x of 3.x, or 0 when there is no interpreter that we can read.
  bool is_free_threaded;

  // The offset of a field of an object, given that of a build with the GIL, whose header is
  // shorter.
  uint32_t InObject(uint32_t offset) const { return offset + (is_free_threaded ? 16 : 0); }

  // In a thread state: the innermost frame or, in 3.11 and 3.12, the C frame that points to it.
  uint32_t thread_frame, c_frame_current, c_frame_previous;
  uint32_t thread_handle;       // In a thread state: the thread's pthread_t.
  uint32_t thread_chunk;        // The newest of the chunks that hold its frames.
  uint32_t thread_exceptions;   // A list with an item inside each of its running generators.
  uint32_t exception_previous;  // In such an item.
  uint32_t thread_context;      // The contextvars.Context that it runs in.
  uint32_t thread_attachment;   // Without the GIL: whether it is attached, detached or suspended.
  uint32_t thread_base_frame;   // From 3.15: the empty frame that ends its chain.
  // In a frame. `instruction` is an index before 3.11, and then a pointer. `entry` is what marks
  // the boundary with C: a flag in 3.11, and then the frame's owner.
  uint32_t frame_previous, frame_code, frame_instruction, frame_entry;
  uint32_t frame_bytes;  // Up to the end of the last field that we read.
  uint32_t code_name, code_file, code_first_line, code_lines, code_instructions;
  // From 3.14 without the GIL, each thread runs a copy of the instructions: a code object has an
  // array of copies, and a frame has an index.
  uint32_t code_copies, frame_copy;
  uint32_t ascii_text, unicode_text, string_kind_shift;
  uint32_t type_shared_keys;  // In a class: the names of its instances' attributes.

  // In an interpreter. `gil` points to the GIL, and `stopper` to the state of the thread that stops
  // all others.
  uint32_t interpreter_gil, interpreter_collecting, interpreter_modules, interpreter_stopper;
  uint64_t only_gil;  // Before 3.12: the address of the GIL that all interpreters share.

  // Before 3.11, the function that runs Python frames, as a range of format::StackFrame.
  uint64_t evaluator_start, evaluator_end;

  uint64_t code_type, string_type, bytes_type, dict_type, method_type, context_type;
  void* (*this_thread_state)();
  void* (*running_thread_state)();  // Before 3.12: that of the GIL's holder, or null.
  int (*is_finalizing)();
  void* (*copy_current_context)();
  void* (*main_interpreter)();
  void* (*newest_interpreter)();
  void* (*first_thread_state)(void* interpreter);
};

// The same in every supported version. These are for Layout::InObject.
inline constexpr uint32_t kObjectType = 8;
inline constexpr uint32_t kObjectSize = 16;
inline constexpr uint32_t kBytesText = 32;
inline constexpr uint32_t kStringState = 32;
inline constexpr uint32_t kContextIsEntered = 40;
inline constexpr uint32_t kFunctionVectorcall = 48;  // Of a function that is written in C.
inline constexpr uint32_t kTypeName = 24, kTypeBasicSize = 32, kTypeDestructor = 48;
inline constexpr uint32_t kTypeAsyncMethods = 80, kTypeTraverse = 184, kTypeNext = 224;
inline constexpr uint32_t kTypeMembers = 240, kTypeInit = 296;

// The same in every supported version and build.
inline constexpr uint32_t kPreviousThreadState = 0, kNextThreadState = 8, kThreadInterpreter = 16;
inline constexpr uint32_t kAsyncSend = 24;  // In PyAsyncMethods, from 3.10.
// From 3.12 the interpreter puts a frame of its own on the C stack each time C calls it.
inline constexpr uint8_t kFirstOwnerOnCStack = 3;
inline constexpr uint64_t kReferenceTagBits = 3;

inline constexpr size_t kMaxFrames = 256;  // The most Python frames that a stack keeps.

// Reads memory that is known to be there.
template <typename T = uint64_t>
T Peek(uint64_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

inline uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Looks for an interpreter, which need not have started, where dlsym looks for `library`. Returns
// an empty string, also if there is none, or else the version of one that we cannot read.
std::string FindInterpreter(void* library, Layout& layout);

}  // namespace gpuprof::python
