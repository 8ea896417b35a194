#include "viewer-export/input/kineto/json_repair.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>

namespace gpuprof::foreign {
namespace {

using Outcome = RepairedJson::Outcome;

constexpr std::string_view kJsonSpace = " \t\r\n";

bool IsEventKey(std::string_view key) {
  constexpr std::string_view kKeys[] = {"ph",   "cat", "name", "pid", "tid",   "ts",
                                        "args", "dur", "id",   "s",   "cname", "bp"};
  return std::ranges::count(kKeys, key) != 0;
}

size_t AfterSpace(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(kJsonSpace, at), text.size());
}

// The key whose opening quote is at `at`, if a colon follows it.
std::optional<std::string_view> KeyAt(std::string_view text, size_t at) {
  constexpr size_t kLongestKey = 256;
  if (at >= text.size() || text[at] != '"') return std::nullopt;
  const size_t size = text.substr(at + 1, kLongestKey).find('"');
  if (size == text.npos || !text.substr(AfterSpace(text, at + size + 2)).starts_with(':')) {
    return std::nullopt;
  }
  return text.substr(at + 1, size);
}

// The length of the valid escape that `text` starts with, or 0.
size_t EscapeSize(std::string_view text) {
  if (text.size() < 2) return 0;
  if (std::string_view("\"\\/bfnrt").find(text[1]) != text.npos) return 2;
  const auto unit = [&](size_t at) -> int {
    uint16_t value = 0;
    const char* digits = text.data() + at + 2;
    const bool is_unit = text.size() >= at + 6 && text.substr(at, 2) == "\\u" &&
                         std::from_chars(digits, digits + 4, value, 16).ptr == digits + 4;
    return is_unit ? value : -1;
  };
  constexpr int kHighSurrogate = 0xD800 >> 10, kLowSurrogate = 0xDC00 >> 10;
  if (unit(0) < 0 || unit(0) >> 10 == kLowSurrogate) return 0;
  if (unit(0) >> 10 != kHighSurrogate) return 6;
  return unit(6) >> 10 == kLowSurrogate ? 12 : 0;
}

class JsonRepairer {
 public:
  JsonRepairer(std::string_view text, bool is_event) : text_(text), is_event_(is_event) {}

  RepairedJson Run() && {
    const Outcome outcome = Value(Around::kObject, 0);
    return {outcome, std::move(json_), at_};
  }

 private:
  enum class Around : uint8_t { kObject, kEvent, kArray };

  char Peek(size_t at) const { return at < text_.size() ? text_[at] : '\0'; }

  Outcome Value(Around around, size_t depth) {
    at_ = AfterSpace(text_, at_);
    if (at_ == text_.size()) return Outcome::kTextEnded;
    if (text_[at_] == '{' || text_[at_] == '[') return Container(depth + 1);
    if (text_[at_] == '"') return String(around);
    const size_t end = text_.find_first_of(",}]\n", at_);
    if (end == text_.npos) return Outcome::kTextEnded;
    std::string_view word = text_.substr(at_, end - at_);
    word = word.substr(0, word.find_last_not_of(kJsonSpace) + 1);
    // A number is read from its text, so it may be quoted as well.
    word == "null" ? void(json_ += word) : Quote(word, /*has_escapes=*/false);
    at_ = end;
    return Outcome::kRepaired;
  }

  Outcome Container(size_t depth) {
    if (depth > kMaxJsonDepth) return Outcome::kTooDeep;
    const bool is_object = text_[at_] == '{';
    const Around around = !is_object                ? Around::kArray
                          : is_event_ && depth == 1 ? Around::kEvent
                                                    : Around::kObject;
    json_ += text_[at_++];
    for (bool is_first = true;; is_first = false) {
      at_ = std::min(text_.find_first_not_of(", \t\r\n", at_), text_.size());
      if (at_ == text_.size()) return Outcome::kTextEnded;
      if (text_[at_] == '}' || text_[at_] == ']') break;
      if (!is_first) json_ += ',';
      if (is_object) {
        const std::optional<std::string_view> key = KeyAt(text_, at_);
        const size_t colon = text_.find(':', at_ + (key ? key->size() + 2 : 0));
        if (!key) return colon == text_.npos ? Outcome::kTextEnded : Outcome::kHopeless;
        Quote(*key, /*has_escapes=*/false);
        json_ += ':';
        at_ = colon + 1;
      }
      const Outcome outcome = Value(around, depth);
      if (outcome != Outcome::kRepaired) return outcome;
    }
    if ((text_[at_] == '}') != is_object) return Outcome::kHopeless;
    json_ += text_[at_++];
    return Outcome::kRepaired;
  }

  // Whether what follows this quote is what follows the end of a string.
  bool EndsString(size_t quote, Around around) const {
    const size_t next = AfterSpace(text_, quote + 1), after = AfterSpace(text_, next + 1);
    if (Peek(next) == (around == Around::kArray ? ']' : '}')) {
      if (after == text_.size()) return true;
      if (around == Around::kEvent && Peek(after) == ',') {
        return AfterSpace(text_, after + 1) ==
               text_.size();  // The text ends where the next begins.
      }
      return Peek(after) == ',' || Peek(after) == ']' ||
             (Peek(after) == '}' && around != Around::kEvent);
    }
    if (Peek(next) != ',') return false;
    if (around == Around::kArray) {
      return std::string_view("\"[{-0123456789").find(Peek(after)) != text_.npos;
    }
    const std::optional<std::string_view> key = KeyAt(text_, after);
    return key && (around != Around::kEvent || IsEventKey(*key));
  }

  // A string whose escapes are all valid keeps them. In any other, a backslash is a backslash.
  Outcome String(Around around) {
    const size_t start = at_ + 1;
    size_t end = text_.find_first_of("\\\"", start);
    while (end != text_.npos && text_[end] == '\\') {
      const size_t size = EscapeSize(text_.substr(end));
      if (size == 0) break;
      end = text_.find_first_of("\\\"", end + size);
    }
    const bool has_escapes = Peek(end) == '"' && (EndsString(end, around) ||
                                                  (around == Around::kEvent && IsWord(start, end)));
    if (!has_escapes) {
      end = text_.find('"', start);
      while (end != text_.npos && !EndsString(end, around)) end = text_.find('"', end + 1);
    }
    if (end == text_.npos) return Outcome::kTextEnded;
    Quote(text_.substr(start, end - start), has_escapes);
    at_ = end + 1;
    return Outcome::kRepaired;
  }

  // A plain word ends before any key, also one that no event is known to have.
  bool IsWord(size_t start, size_t end) const {
    return text_.substr(start, end - start).find_first_of("{[") == text_.npos &&
           EndsString(end, Around::kObject);
  }

  void Quote(std::string_view content, bool has_escapes) {
    json_ += '"';
    for (const char c : content) {
      if (static_cast<uint8_t>(c) < ' ') {
        json_ += fmt::format("\\u{:04x}", static_cast<int>(c));
        continue;
      }
      if (!has_escapes && (c == '"' || c == '\\')) json_ += '\\';
      json_ += c;
    }
    json_ += '"';
  }

  std::string_view text_;
  bool is_event_;
  size_t at_ = 0;
  std::string json_;
};

}  // namespace

RepairedJson RepairJson(std::string_view text, bool is_event) {
  return JsonRepairer(text, is_event).Run();
}

size_t FindNextEvent(std::string_view text) {
  for (size_t at = text.find('{', 1); at != text.npos; at = text.find('{', at + 1)) {
    const std::optional<std::string_view> key = KeyAt(text, AfterSpace(text, at + 1));
    if (!key || !IsEventKey(*key)) continue;
    // An event comes after a comma, or on a line of its own. Its arguments come after a colon.
    const size_t before = text.find_last_not_of(" \t", at - 1);
    if (before != text.npos && (text[before] == ',' || text[before] == '\n')) return at;
  }
  return text.npos;
}

}  // namespace gpuprof::foreign
