// The layout of a spool: a file that a recording process maps, so that it outlives a kill.
//
//   SpoolHeader | channel | channel | ...      each padded to kSpoolAlignment
//   channel = ChannelHeader | ring | dictionary
//
// One thread appends records to a channel's ring, and the labels and stacks that they refer to to
// its dictionary. The writer turns records into a frame, appends that to the trace, and then
// *commits*: it fills the spare Checkpoint and each channel's spare Cursor, and increments
// `commits`, whose parity selects them. So whenever the process dies, the trace up to the selected
// checkpoint and the rings from the selected cursors hold every event exactly once.
//
// The file is sparse: a page has a disk block only once it has been used.
//
// Members that change are plain integers accessed through Load and Store, because other processes
// read them too, and must treat all of it as untrusted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "collector/format/clock_map.h"
#include "collector/format/schema.h"

namespace gpuprof::format {

template <typename T>
T Load(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_ACQUIRE);
}

template <typename T, typename Value>
void Store(T& shared, Value value) {
  __atomic_store_n(&shared, static_cast<T>(value), __ATOMIC_RELEASE);
}

// Orders earlier reads before a later Load that checks whether they raced with a writer.
inline void ReadFence() {
#ifndef __SANITIZE_THREAD__  // TSan does not support fences.
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
}

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

inline constexpr uint64_t kSpoolMagic = 0x4C4F4F5053504789;  // "\x89GPSPOOL"
inline constexpr uint32_t kSpoolVersion = 2;         // Version 1 differs only in having no flags.
inline constexpr size_t kSpoolAlignment = 64 << 10;  // The largest page size in use.

// A ring is an array of 64-bit words, indexed modulo its size. A record is this word, its time, and
// a word for each bit of `fields`. The time is in clock ticks, or nanoseconds for a GPU operation.
struct RecordHeader {
  enum Flags : uint8_t {
    kDefinition = 1,
    kInContext = 2,  // A definition that its thread's open ranges and operators are part of.
  };

  Kind kind;
  uint8_t flags;
  uint16_t fields;
  uint32_t label;  // A dictionary reference, as is the value of Field::kStack.

  // The size of the whole record. std::popcount is a call, in code for any x86-64.
  constexpr size_t Words() const {
    size_t words = 2;
    for (unsigned rest = fields; rest != 0; rest &= rest - 1) ++words;
    return words;
  }
};
// Not an event: the following records belong to the thread whose id stands in place of the time.
inline constexpr auto kOwnerRecord = static_cast<Kind>(255);

// Dictionaries and the module table are sequences of 8-byte aligned entries. A reference is the
// index of the word after this header, so never 0. A label is a name followed by Label's other
// fields, encoded; a stack is an array of StackFrame, innermost first; a module is a Module.
struct EntryHeader {
  uint32_t size;       // In bytes, without this header or padding.
  uint32_t name_size;  // For a label, the bytes of its name.
};

// A module's reference above kAddressBits of address, as in the Stacks message.
using StackFrame = uint64_t;
inline constexpr unsigned kAddressBits = 48;
inline constexpr uint64_t kAddressMask = (uint64_t{1} << kAddressBits) - 1;

// A frame of interpreted code has this module, above a dictionary reference and a line. The entry
// is the function's name followed by its file.
inline constexpr uint64_t kScriptModule = 0xFFFF;
inline constexpr unsigned kLineBits = 24;
inline constexpr uint64_t kLineMask = (uint64_t{1} << kLineBits) - 1;
constexpr StackFrame ScriptFrame(uint64_t reference, uint64_t line) {
  return kScriptModule << kAddressBits | reference << kLineBits | (line <= kLineMask ? line : 0);
}

struct Cursor {
  uint64_t position;  // In words since the channel began.
  uint64_t tid;       // The owner at that position.
};

struct ChannelHeader {
  uint64_t ring_words;  // A power of two.
  uint64_t dictionary_words;
  Cursor cursors[2];
  // If not 0, 1 more than the position from which records are only in the process's memory.
  uint64_t in_memory_after;
  uint64_t reserved;
  // Records before this position are complete. It has a cache line to itself.
  uint64_t head;
  uint64_t padding[7];

  uint64_t* Ring() { return reinterpret_cast<uint64_t*>(this + 1); }
  uint64_t* Dictionary() { return Ring() + ring_words; }
};

constexpr size_t ChannelBytes(size_t ring_words, size_t dictionary_words) {
  return RoundUp(sizeof(ChannelHeader) + 8 * (ring_words + dictionary_words), kSpoolAlignment);
}

template <size_t kCapacity>
struct FixedText {
  uint64_t size;  // Stored last.
  char bytes[kCapacity];
};

// The published part of `text`.
template <size_t kCapacity>
std::string_view View(const FixedText<kCapacity>& text) {
  return {text.bytes, std::min<size_t>(Load(text.size), kCapacity)};
}

using Notice = FixedText<2040>;
// A notice that starts with this is a remark: see Frame in trace.proto.
inline constexpr std::string_view kRemarkMark = "\1";

// The tables that belong to the process as a whole. They only grow.
struct ProcessTables {
  uint64_t losses[kMaxLossReasons];
  Notice notices[16];
  uint64_t modules[(256 << 10) / 8];
};

struct Checkpoint {
  // In place of a length while a flight recorder replaces the trace. Both files end at the
  // checkpoint.
  static constexpr uint64_t kWholeFile = UINT64_MAX;

  uint64_t trace_bytes;
  int64_t wall_offset;
  ClockMap clock;
};

struct SpoolHeader {
  enum State : uint64_t {
    kRecording,
    kExecuting,  // In a call to exec, which may yet fail.
    kFailed,     // The trace could not be written; the rings hold the rest.
    kFinished,   // The trace is complete.
  };

  uint64_t magic;  // Stored last.
  uint64_t version;
  uint64_t token;
  uint64_t first_frame_checksum;  // Identifies the trace without decoding it.
  uint64_t size;                  // The bytes of this header and all finished channels.
  uint64_t state;
  uint64_t folding;  // Not 0 once the trace may hold recovered frames after the checkpoint.
  uint64_t alive_at;
  uint64_t commits;  // Equals the number of frames before the checkpoint.
  Checkpoint checkpoints[2];
  FixedText<4096> trace_path;
  FixedText<32 << 10> process;  // The Process message.
  ProcessTables tables;
};
inline constexpr size_t kSpoolHeaderBytes = RoundUp(sizeof(SpoolHeader), kSpoolAlignment);

}  // namespace gpuprof::format
