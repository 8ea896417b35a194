#include "inject/python/frame_reader.h"

#include <algorithm>

#include "collector/base/mix.h"
#include "inject/python/fingerprints.h"
#include "inject/python/frame_homes.h"
#include "inject/python/freed_code.h"
#include "inject/python/known_frames.h"
#include "inject/python/line_table.h"
#include "inject/python/objects.h"

namespace gpuprof::python {
namespace {

constexpr size_t kMaxLineTableBytes = 16 << 20;
constexpr int kMaxThreadStates = 4096;

// Where threads' states were last seen, by a hash of their handles. To search takes a system call
// for each thread.
constinit std::atomic<uint64_t> seen_states[512]{};

std::atomic<uint64_t>& SeenStateOf(pthread_t thread) {
  return seen_states[MixWords(0, thread, 0) % std::size(seen_states)];
}

}  // namespace

uint64_t FrameReader::NextThreadState(uint64_t thread_state) {
  return memory_.Get(thread_state + kNextThreadState);
}

uint64_t FrameReader::FindThreadState(pthread_t thread) {
  void* interpreter = layout_.main_interpreter();
  if (interpreter == nullptr) return 0;
  const uint64_t first = AddressOf(layout_.first_thread_state(interpreter));
  const auto is_wanted = [&](uint64_t state) {
    return memory_.Get<pthread_t>(state + layout_.thread_handle) == thread;
  };
  // An ended thread's state may still have the handle that a new thread has got, but is unlinked.
  const uint64_t seen = SeenStateOf(thread);
  if (is_wanted(seen) &&
      (seen == first || NextThreadState(memory_.Get(seen + kPreviousThreadState)) == seen)) {
    return seen;
  }
  uint64_t state = first;
  for (int i = 0; state != 0 && i < kMaxThreadStates; ++i, state = NextThreadState(state)) {
    if (is_wanted(state)) return SeenStateOf(thread) = state;
  }
  return 0;
}

FrameReader::Result FrameReader::Read(uint64_t thread_state, std::span<Frame> frames) {
  const bool may_remember = known_frames != nullptr && NoticesFreedCode(layout_);
  std::optional<FrameHomes> homes;
  if (memory_.IsProbed() && FrameHomes::AreKnownFor(layout_, thread_state, memory_)) {
    homes.emplace(layout_, thread_state, memory_);
  }
  // Returns where the bytes can be read, or 0.
  const auto view = [&](uint64_t address, size_t size) {
    return homes && homes->Hold(address, size) ? address : AddressOf(memory_.View(address, size));
  };
  const auto word_at = [&](uint64_t address) {
    const uint64_t bytes = view(address, sizeof(uint64_t));
    return bytes != 0 ? Peek(bytes) : 0;
  };

  const uint64_t innermost = thread_state + layout_.thread_frame;
  uint64_t frame = homes ? Peek(innermost) : memory_.Get(innermost), c_frame = 0;
  if (layout_.minor == 11 || layout_.minor == 12) {
    c_frame = frame;
    frame = word_at(c_frame + layout_.c_frame_current);
  }
  size_t count = 0, anchored = 0;
  const auto anchor_at = [&](uint64_t address) {
    for (; anchored < count; ++anchored) frames[anchored].anchor = address;
  };
  // The bound also ends a chain that is being changed into a loop.
  for (size_t steps = 0; frame != 0 && steps < 3 * frames.size() + 2; ++steps) {
    const uint64_t fields = view(frame, layout_.frame_bytes);
    if (fields == 0) break;
    const uint64_t previous = Peek(fields + layout_.frame_previous);
    const auto entry = Peek<uint8_t>(fields + layout_.frame_entry);
    if (layout_.minor >= 12 && entry >= kFirstOwnerOnCStack) {
      anchor_at(frame);
    } else {
      if (count == frames.size()) break;
      const Position position{
          Peek(fields + layout_.frame_code) & ~kReferenceTagBits, InstructionOf(layout_, fields),
          layout_.frame_copy != 0 ? Peek<uint32_t>(fields + layout_.frame_copy) : 0};
      const Outcome outcome = Identify(position, may_remember, frames[count]);
      if (outcome == Outcome::kUnreadable) break;
      if (outcome == Outcome::kShown) ++count;
      if (layout_.minor == 11 && entry != 0) {
        anchor_at(c_frame);
        c_frame = word_at(c_frame + layout_.c_frame_previous);
      }
    }
    frame = previous;
  }
  // Where the chain was cut short, what is left belongs outside everything seen so far.
  if (layout_.minor >= 11) anchor_at(layout_.minor == 11 ? c_frame : UINT64_MAX - 1);
  return {count, frame == 0};
}

[[gnu::always_inline]] inline FrameReader::Outcome FrameReader::Identify(const Position& position,
                                                                         bool may_remember,
                                                                         Frame& frame) {
  const uint64_t variant = uint64_t{GenerationOfCode(position.code)} << 32 | position.copy;
  const uint64_t key =
      MixWords(MixWords(0, position.code, variant), 0, position.instruction) | 1ULL << 63;
  std::optional<KnownFrames::Place> place = may_remember ? known_frames->Find(key) : std::nullopt;
  if (!place) [[unlikely]] {
    // Code that was freed before its generation was read must not be remembered under it. A frame
    // that is being popped may still point to such code.
    memory_.Refresh();
    may_remember = may_remember && Objects(layout_, memory_).IsReferenced(position.code);
    const size_t text_before = text_used_;
    const Outcome outcome = Describe(position, frame);
    if (outcome == Outcome::kUnreadable || known_frames == nullptr) return outcome;
    place.emplace();
    if (outcome == Outcome::kShown) {
      place = {known_frames->Intern({frame.function, frame.file}), frame.line};
      if (place->function == 0) return outcome;
      text_used_ = text_before;
    }
    if (may_remember) known_frames->Add(key, *place);
  }
  if (place->function == 0) return Outcome::kLeftOut;
  const auto [name, file] = known_frames->FunctionAt(place->function);
  frame = {name, file, place->line, true};
  return Outcome::kShown;
}

FrameReader::Outcome FrameReader::Describe(const Position& position, Frame& frame) {
  Objects objects(layout_, memory_);
  if (!objects.IsA(position.code, layout_.code_type)) return Outcome::kUnreadable;
  const auto first_line = memory_.Get<int32_t>(position.code + layout_.code_first_line);
  // The interpreter's own trampolines have no source.
  if (first_line == 0 && layout_.minor >= 13) return Outcome::kLeftOut;
  const auto text_at = [&](uint32_t offset) {
    const auto text =
        objects.Text(memory_.Get(position.code + offset), std::span(text_).subspan(text_used_));
    text_used_ = std::min(text_.size(), text_used_ + text.value_or("").size());
    return text;
  };
  const auto function = text_at(layout_.code_name), file = text_at(layout_.code_file);
  const std::optional<uint32_t> line = LineOf(position, first_line);
  if (!function || !file || !line) return Outcome::kUnreadable;
  frame = {*function, *file, *line};
  return Outcome::kShown;
}

std::optional<uint32_t> FrameReader::LineOf(const Position& position, int32_t first_line) {
  uint64_t instructions = position.code + layout_.code_instructions;
  if (position.copy != 0) {
    // The array starts with its size.
    const uint64_t copies = memory_.Get(position.code + layout_.code_copies);
    if (position.copy >= memory_.Get(copies)) return std::nullopt;
    instructions = memory_.Get(copies + 8 * (uint64_t{position.copy} + 1));
  }
  const int64_t offset =
      layout_.minor >= 11
          ? static_cast<int64_t>(position.instruction - instructions)
          : int64_t{static_cast<int32_t>(position.instruction)} * (layout_.minor == 10 ? 2 : 1);

  Objects objects(layout_, memory_);
  const uint64_t lines = memory_.Get(position.code + layout_.code_lines);
  const size_t size = objects.Field(lines, kObjectSize);
  if (!objects.IsA(lines, layout_.bytes_type) || size > kMaxLineTableBytes) return std::nullopt;
  const char* table = memory_.View(lines + layout_.InObject(kBytesText), size + 1);
  if (table == nullptr) return std::nullopt;
  const int64_t line =
      LineAt(layout_.minor, {reinterpret_cast<const uint8_t*>(table), size}, first_line, offset);
  return static_cast<uint32_t>(std::clamp<int64_t>(line, 0, UINT32_MAX));
}

}  // namespace gpuprof::python
