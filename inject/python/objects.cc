#include "inject/python/objects.h"

#include <algorithm>

#include "collector/base/utf8.h"

namespace gpuprof::python {
namespace {

constexpr size_t kMaxCharacters = 1024;
constexpr size_t kMaxEntries = 1 << 15;

// The entries of a dictionary's keys, in the order in which they were added. Each ends with a key
// and its value.
struct Entries {
  uint64_t start = 0, count = 0, words_each = 3;
};

Entries EntriesOf(int minor, Memory& memory, uint64_t keys) {
  const uint64_t header = AddressOf(memory.View(keys, 40));
  if (header == 0) return {};
  if (minor < 11) {
    const uint64_t slots = Peek(header + 8);
    const uint64_t width = slots <= 0xFF ? 1 : slots <= 0xFFFF ? 2 : 4;
    return {keys + 40 + slots * width, Peek(header + 32)};
  }
  const bool has_hashes = Peek<uint8_t>(header + 10) == 0;
  return {keys + 32 + (uint64_t{1} << Peek<uint8_t>(header + 9) % 64), Peek(header + 24),
          has_hashes ? 3U : 2U};
}

std::optional<size_t> FindEntry(Memory& memory, Entries entries, auto is_wanted) {
  constexpr size_t kBatch = 32;
  const size_t count = std::min<size_t>(entries.count, kMaxEntries), each = entries.words_each;
  for (size_t first = 0; first < count; first += kBatch) {
    const size_t size = std::min(kBatch, count - first);
    const char* bytes = memory.View(entries.start + 8 * each * first, 8 * each * size);
    if (bytes == nullptr) break;
    uint64_t words[3 * kBatch];
    std::memcpy(words, bytes, 8 * each * size);
    for (size_t i = 0; i < size; ++i) {
      const uint64_t key = words[each * (i + 1) - 2];
      if (key != 0 && is_wanted(key)) return first + i;
    }
  }
  return std::nullopt;
}

// Returns the offset of the first value, which from 3.13 follows a header.
uint64_t FirstValue(const Layout& layout) { return layout.minor >= 13 ? 8 : 0; }

}  // namespace

bool Objects::IsReferenced(uint64_t object) {
  if (layout_.is_free_threaded) {
    constexpr uint32_t kOwnersCount = 12, kOthersCount = 16, kFlagBits = 2;
    return memory_.Get<uint32_t>(object + kOwnersCount) != 0 ||
           memory_.Get<int64_t>(object + kOthersCount) >> kFlagBits > 0;
  }
  // The allocator puts a pointer, or null, in the place of a freed object's count.
  const uint64_t count = memory_.Get(object);
  return static_cast<uint32_t>(count) != 0 && static_cast<uint16_t>(count >> 32) == 0;
}

std::optional<std::string_view> Objects::Text(uint64_t string, std::span<char> buffer) {
  constexpr uint32_t kWidth = 7, kCompact = 8, kAscii = 16;
  const uint64_t header = AddressOf(memory_.View(string, layout_.InObject(kStringState + 4)));
  if (header == 0) return std::nullopt;
  const uint32_t state =
      Peek<uint32_t>(header + layout_.InObject(kStringState)) >> layout_.string_kind_shift;
  const size_t width = state & kWidth;
  if (Peek(header + layout_.InObject(kObjectType)) != layout_.string_type ||
      (state & kCompact) == 0 || (width != 1 && width != 2 && width != 4)) {
    return "?";
  }
  const size_t whole_length = Peek(header + layout_.InObject(kObjectSize));
  const size_t length = std::min(whole_length, kMaxCharacters);
  if (length > buffer.size()) return "?";
  // The end of a path is what tells files apart.
  const uint64_t start = string +
                         ((state & kAscii) != 0 ? layout_.ascii_text : layout_.unicode_text) +
                         (whole_length - length) * width;
  const char* characters = memory_.View(start, (length + 1) * width);
  if (characters == nullptr) return std::nullopt;
  if ((state & kAscii) != 0) {
    return std::string_view(buffer.data(), std::copy_n(characters, length, buffer.data()));
  }
  char* end = buffer.data();
  for (size_t i = 0; i < length; ++i) {
    if (buffer.data() + buffer.size() - end < 4) return "?";
    uint32_t code = 0;
    std::memcpy(&code, characters + i * width, width);
    end = AppendUtf8(end, code);
  }
  return std::string_view(buffer.data(), end);
}

uint64_t Objects::LongNumber(uint64_t number) {
  constexpr uint32_t kDigits = 24, kDigitBits = 30;
  const uint64_t digits = Field(number, kDigits);
  return static_cast<uint32_t>(digits) | digits >> 32 << kDigitBits;
}

uint64_t Objects::ValueAmong(uint64_t keys, uint64_t values, Key& key) {
  const Entries entries = EntriesOf(layout_.minor, memory_, keys);
  std::optional<size_t> index =
      FindEntry(memory_, entries, [known = key.object.load()](uint64_t at) { return at == known; });
  if (!index) {
    index = FindEntry(memory_, entries, [&](uint64_t object) {
      char buffer[32];
      if (Text(object, std::span(buffer).first(std::min(key.text.size(), sizeof buffer))) !=
          key.text) {
        return false;
      }
      key.object = object;
      return true;
    });
  }
  if (!index) return 0;
  return memory_.Get(values != 0 ? values + FirstValue(layout_) + 8 * *index
                                 : entries.start + 8 * (entries.words_each * (*index + 1) - 1));
}

uint64_t Objects::Value(uint64_t dictionary, Key& key) {
  constexpr uint32_t kKeys = 32, kValues = 40;
  if (!IsA(dictionary, layout_.dict_type)) return 0;
  return ValueAmong(Field(dictionary, kKeys), Field(dictionary, kValues), key);
}

// From 3.11 an instance has a dictionary only once that is asked for. Until then it has bare
// values, whose keys are in its class.
uint64_t Objects::Attribute(uint64_t object, Key& name) {
  constexpr uint32_t kTypeDictionaryOffset = 288;
  const uint64_t type = Field(object, kObjectType);
  const auto offset = static_cast<int64_t>(Field(type, kTypeDictionaryOffset));
  if (offset > 0) return Value(memory_.Get(object + offset), name);
  if (offset == 0 || layout_.minor < 11) return 0;

  const uint64_t dictionary = memory_.Get(object - (layout_.is_free_threaded ? 8 : 24));
  if (dictionary != 0 && dictionary % 2 == 0) return Value(dictionary, name);
  const uint64_t values = layout_.minor == 11   ? memory_.Get(object - 32)
                          : layout_.minor == 12 ? dictionary + 1
                                                : object + Field(type, kTypeBasicSize);
  return values != 0 ? ValueAmong(memory_.Get(type + layout_.type_shared_keys), values, name) : 0;
}

}  // namespace gpuprof::python
