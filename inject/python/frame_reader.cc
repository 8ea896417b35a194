#include "inject/python/frame_reader.h"

#include <algorithm>
#include <utility>

#include "collector/base/utf8.h"
#include "inject/python/fingerprints.h"
#include "inject/python/line_table.h"

namespace gpuprof::python {
namespace {

constexpr size_t kMaxNameCharacters = 1024;
constexpr size_t kMaxLineTableBytes = 16 << 20;

}  // namespace

[[gnu::always_inline]] inline const char* FrameReader::Bytes(uint64_t address, size_t size) {
  if (checked_ && !probe_.IsKnown(address, size)) return CheckedBytes(address, size);
  return address >= arch::kSmallestPage ? reinterpret_cast<const char*>(address) : nullptr;
}

const char* FrameReader::CheckedBytes(uint64_t address, size_t size) {
  if (memory_file_ < 0) {
    return probe_.IsReadable(address, size) ? reinterpret_cast<const char*>(address) : nullptr;
  }
  if (size > room_.size() ||
      Syscall(SYS_pread64, memory_file_, room_.data(), size, address) != static_cast<long>(size)) {
    return nullptr;
  }
  return std::exchange(room_, room_.subspan(size)).data();
}

template <typename T>
[[gnu::always_inline]] inline T FrameReader::Get(uint64_t address) {
  if (checked_ ? probe_.IsKnown(address, sizeof(T)) : address >= arch::kSmallestPage) [[likely]] {
    return Peek<T>(address);
  }
  return GetSlowly<T>(address);
}

template <typename T>
[[gnu::noinline]] T FrameReader::GetSlowly(uint64_t address) {
  T value{};
  const std::span<char> room = room_;
  if (const char* bytes = Bytes(address, sizeof value)) std::memcpy(&value, bytes, sizeof value);
  room_ = room;
  return value;
}

uint64_t FrameReader::NextThreadState(uint64_t thread_state) {
  return Get(thread_state + kNextThreadState);
}

uint64_t FrameReader::HandleOf(uint64_t thread_state) {
  return Get(thread_state + layout_.thread_handle);
}

bool FrameReader::IsA(uint64_t object, uint64_t type) { return Get(object + kObjectType) == type; }

FrameReader::Result FrameReader::Read(uint64_t thread_state, std::span<Frame> frames) {
  uint64_t frame = Get(thread_state + layout_.thread_frame);
  uint64_t c_frame = 0;
  if (layout_.minor == 11 || layout_.minor == 12) {
    c_frame = frame;
    frame = Get(c_frame + layout_.c_frame_current);
  }
  size_t count = 0, anchored = 0;
  const auto anchor_at = [&](uint64_t address) {
    for (; anchored < count; ++anchored) frames[anchored].anchor = address;
  };
  // The bound also ends a chain that is being changed into a loop.
  for (size_t steps = 0; frame != 0 && steps < 3 * frames.size() + 2; ++steps) {
    const auto entry = Get<uint8_t>(frame + layout_.frame_entry);
    if (layout_.minor >= 12 && entry >= kFirstOwnerOnCStack) {
      anchor_at(frame);
    } else {
      const uint64_t code = Get(frame + layout_.frame_code) & ~kReferenceTagBits;
      if (count == frames.size() || !IsA(code, layout_.code_type)) break;
      // The interpreter's own trampolines have no source.
      if (Get<int32_t>(code + layout_.code_first_line) != 0 || layout_.minor < 13) {
        const std::optional<Frame> described = Describe(frame, code);
        if (!described) break;
        frames[count++] = *described;
      }
      if (layout_.minor == 11 && entry != 0) {
        anchor_at(c_frame);
        c_frame = Get(c_frame + layout_.c_frame_previous);
      }
    }
    frame = Get(frame + layout_.frame_previous);
  }
  // Where the chain was cut short, what is left belongs outside everything seen so far.
  if (layout_.minor >= 11) anchor_at(layout_.minor == 11 ? c_frame : UINT64_MAX - 1);
  return {count, frame == 0};
}

std::optional<Frame> FrameReader::Describe(uint64_t frame, uint64_t code) {
  const auto function = TextOf(Get(code + layout_.code_name));
  const auto file = TextOf(Get(code + layout_.code_file));
  const uint64_t lines = Get(code + layout_.code_lines);
  if (!function || !file || !IsA(lines, layout_.bytes_type)) return std::nullopt;
  const size_t size = Get(lines + kObjectSize);
  const std::span<char> room = room_;
  const char* table = size <= kMaxLineTableBytes ? Bytes(lines + kBytesText, size + 1) : nullptr;
  if (table == nullptr) return std::nullopt;

  const uint64_t instruction = frame + layout_.frame_instruction;
  const int64_t offset =
      layout_.minor >= 11
          ? static_cast<int64_t>(Get(instruction) - code - layout_.code_instructions)
          : int64_t{Get<int32_t>(instruction)} * (layout_.minor == 10 ? 2 : 1);
  const int64_t line = LineAt(layout_.minor, {reinterpret_cast<const uint8_t*>(table), size},
                              Get<int32_t>(code + layout_.code_first_line), offset);
  room_ = room;
  return Frame{*function, *file, static_cast<uint32_t>(std::clamp<int64_t>(line, 0, UINT32_MAX))};
}

std::optional<std::string_view> FrameReader::TextOf(uint64_t string) {
  constexpr uint32_t kCompact = 0x20, kAscii = 0x40;
  // A subclass of str keeps its text elsewhere.
  if (!IsA(string, layout_.string_type))
    return Get(string) != 0 ? std::optional("?") : std::nullopt;
  const auto state = Get<uint32_t>(string + kStringState);
  const size_t width = state >> 2 & 7;
  if ((state & kCompact) == 0 || (width != 1 && width != 2 && width != 4)) return "?";
  const size_t whole_length = Get(string + kObjectSize);
  const size_t length = std::min(whole_length, kMaxNameCharacters);
  // The end of a path is what tells files apart.
  const uint64_t start = string +
                         ((state & kAscii) != 0 ? layout_.ascii_text : layout_.unicode_text) +
                         (whole_length - length) * width;
  const char* characters = Bytes(start, (length + 1) * width);
  if (characters == nullptr) return std::nullopt;
  if ((state & kAscii) != 0) return std::string_view(characters, length);

  for (const auto& known : recent_) {
    if (known.string == string) return known.text;
  }
  const std::string_view text = Transcode(characters, length, width);
  recent_[next_recent_++ % std::size(recent_)] = {string, text};
  return text;
}

std::string_view FrameReader::Transcode(const char* start, size_t length, size_t width) {
  char* const begin = text_.data() + text_used_;
  char* end = begin;
  for (size_t i = 0; i < length; ++i) {
    if (text_.data() + text_.size() - end < 4) return "?";
    uint32_t code = 0;
    std::memcpy(&code, start + i * width, width);
    end = AppendUtf8(end, code);
  }
  text_used_ += end - begin;
  return {begin, end};
}

}  // namespace gpuprof::python
