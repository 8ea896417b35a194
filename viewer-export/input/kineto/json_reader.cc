// RapidJSON parses each event by itself, in place. Only one that it refuses goes through the
// repair.
#include "viewer-export/input/kineto/json_reader.h"

#include <fmt/core.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "viewer-export/base/error.h"
#include "viewer-export/input/foreign/read_ahead.h"
#include "viewer-export/input/kineto/json_repair.h"

namespace gpuprof::foreign {
namespace {

constexpr size_t kMaxValueBytes = 16 << 20;
constexpr size_t kLookAhead = 8 << 10;  // Few events are longer, so few are parsed twice.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool IsJsonSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

// A file that was pasted from somewhere may have a comment or a fence around its JSON.
std::string_view FromFirstToken(std::string_view head) {
  if (head.starts_with(kByteOrderMark)) head.remove_prefix(kByteOrderMark.size());
  for (;;) {
    while (!head.empty() && IsJsonSpace(head[0])) head.remove_prefix(1);
    if (!head.starts_with("//") && !head.starts_with("```")) return head;
    head.remove_prefix(std::min(head.find('\n'), head.size()));
  }
}

// Takes RapidJSON's calls, and lays the values out as Json describes.
class JsonBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonBuilder> {
 public:
  struct Result {
    bool is_valid;
    size_t used;  // Or how far the parser came.
  };

  // Parses the value at the start of `text`, which ends in a null and is overwritten.
  Result Parse(char* text) {
    values_.clear();
    depth_ = 0;
    key_ = {};
    rapidjson::InsituStringStream stream(text);
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseStopWhenDoneFlag |
                                rapidjson::kParseNumbersAsStringsFlag;
    const rapidjson::ParseResult result = reader_.Parse<kFlags>(stream, *this);
    return {!result.IsError(), std::max(stream.Tell(), result.Offset())};
  }
  const Json& Value() const { return values_.front(); }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON picks these by type.
  bool Default() { return Add(Json::Type::kNull); }
  bool Bool(bool value) { return Add(Json::Type::kScalar, value ? "true" : "false"); }
  // RapidJSON gives a number's digits here too.
  bool String(const char* text, size_t size, bool /*copy*/) {
    return Add(Json::Type::kScalar, {text, size});
  }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    key_ = {text, size};
    return true;
  }
  bool StartObject() { return Open(Json::Type::kObject); }
  bool StartArray() { return Open(Json::Type::kArray); }
  bool EndObject(size_t /*count*/) { return Close(); }
  bool EndArray(size_t /*count*/) { return Close(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  bool Add(Json::Type type, std::string_view text = {}) {
    values_.push_back({std::exchange(key_, {}), text, 1, type});
    return true;
  }
  bool Open(Json::Type type) {
    if (depth_ == kMaxJsonDepth) return false;
    open_[depth_++] = values_.size();
    return Add(type);
  }
  bool Close() {
    const size_t index = open_[--depth_];
    values_[index].size = values_.size() - index;
    return true;
  }

  rapidjson::Reader reader_;
  std::vector<Json> values_;
  std::string_view key_;
  size_t open_[kMaxJsonDepth]{};
  size_t depth_ = 0;
};

class TraceJsonReader {
 public:
  TraceJsonReader(const std::string& path, TraceJsonHandler& handler)
      : path_(path), stream_(path), handler_(handler) {}

  TraceJsonOutcome Read() {
    ReadMore();
    at_ = text_.size() - FromFirstToken(text_).size();
    const bool is_whole = Next() == '[' ? ReadEvents() : ReadMembers();
    const bool has_more = is_whole && (Next(), !FromFirstToken(Rest()).empty());
    const std::string& damage = stream_.Damage();
    const std::string end = fmt::format("{} is cut short at byte {}{}", path_, Offset(text_.size()),
                                        damage.empty() ? "" : ", where " + damage);
    if (!has_events_ && !is_whole) throw Error(end + ", before its first event");
    if (!has_events_) {
      throw Error(path_ +
                  " is JSON but has no \"traceEvents\", so it is not a torch.profiler trace");
    }
    TraceJsonOutcome outcome{.is_cut_short = !is_whole};
    if (!is_whole) {
      outcome.losses.push_back(end + "; the events before that are read, and the rest are missing");
    } else if (!damage.empty()) {
      outcome.losses.push_back(fmt::format("{} may have been read wrongly: {}", path_, damage));
    } else if (has_more) {
      outcome.losses.push_back(
          fmt::format("{} goes on after the end of its JSON, at byte {}; the rest is left out",
                      path_, Offset(at_)));
    }
    if (bad_count_ != 0) {
      outcome.losses.push_back(
          fmt::format("{}: {} left out; {} at byte {} {}", path_,
                      bad_count_ == 1 ? "1 event is" : fmt::format("{} events are", bad_count_),
                      bad_count_ == 1 ? "it is" : "the first is", first_bad_at_, first_bad_cause_));
    }
    return outcome;
  }

 private:
  enum class Parsed : uint8_t { kValue, kBad, kEnd };

  std::string_view Rest() const { return std::string_view(text_).substr(at_); }
  uint64_t Offset(size_t at) const { return passed_ + at; }

  // Drops what has been read, and at least doubles the rest. Returns false at the end of the file.
  bool ReadMore() {
    if (has_ended_) return false;
    if (Rest().size() >= kMaxValueBytes) {
      throw Error(
          fmt::format("{}: the value at byte {} does not end within {} MiB, which is the "
                      "limit for one event",
                      path_, Offset(at_), kMaxValueBytes >> 20));
    }
    passed_ += at_;
    text_.erase(0, std::exchange(at_, 0));
    has_ended_ = !stream_.AppendTo(text_, std::max<size_t>(text_.size(), 1));
    work_ = text_;
    return true;
  }

  // Goes to the next byte that is not a space, and returns it. At the end, it returns a null.
  char Next() {
    for (;;) {
      while (IsJsonSpace(text_[at_])) ++at_;
      if (Rest().size() >= kLookAhead || !ReadMore()) return text_[at_];
    }
  }

  // Whether a value that ends here is followed by what must follow it. It may have ended too early,
  // at a quote in a name.
  bool IsFollowedWell(size_t end) const {
    while (IsJsonSpace(text_[end])) ++end;
    return end == text_.size() ? has_ended_
                               : std::string_view(",]}{:").find(text_[end]) != text_.npos;
  }

  // Parses the value at `at_` into `builder_`, and moves on, past a bad event too.
  Parsed Parse(bool is_event) {
    for (;;) {
      const auto [is_valid, used] = builder_.Parse(&work_[at_]);
      if (is_valid && IsFollowedWell(at_ + used)) {
        at_ += used;
        return Parsed::kValue;
      }
      // The parser may have stopped for want of text, inside a word or an escape.
      constexpr size_t kLongestToken = 16;
      if (used + kLongestToken >= Rest().size() && ReadMore()) continue;
      text_.copy(&work_[at_], used + kLongestToken, at_);

      const size_t next_event = is_event ? FindNextEvent(Rest()) : text_.npos;
      RepairedJson repaired = RepairJson(Rest().substr(0, next_event), is_event);
      using enum RepairedJson::Outcome;
      if (repaired.outcome == kTooDeep) {
        throw Error(
            fmt::format("{}: the value at byte {} is nested over {} deep, which is the limit",
                        path_, Offset(at_), kMaxJsonDepth));
      }
      const bool may_go_on = repaired.outcome != kRepaired
                                 ? is_event || repaired.outcome == kTextEnded
                                 : repaired.used + kLookAhead / 2 > Rest().size();
      if (next_event == text_.npos && may_go_on && ReadMore()) continue;
      repaired_ = std::move(repaired.json);
      if (repaired.outcome == kRepaired && repaired.used != 0 &&
          builder_.Parse(repaired_.data()).is_valid) {
        at_ += repaired.used;
        return Parsed::kValue;
      }
      if (next_event == text_.npos)
        return repaired.outcome == kTextEnded ? Parsed::kEnd : Parsed::kBad;
      at_ += next_event;
      return Parsed::kBad;
    }
  }

  void NoteBad(uint64_t offset, const char* cause) {
    if (bad_count_++ != 0) return;
    first_bad_at_ = offset;
    first_bad_cause_ = cause;
  }

  // Each of these two returns whether it came to its closing bracket.
  bool ReadEvents() {
    has_events_ = true;
    for (++at_;;) {
      const char next = Next();
      if (Rest().empty()) return false;
      if (next == ',' || next == ']') {
        ++at_;
        if (next == ']') return true;
        continue;
      }
      const uint64_t offset = Offset(at_);
      const Parsed parsed = Parse(/*is_event=*/true);
      if (parsed == Parsed::kEnd) return false;
      const char* cause = parsed == Parsed::kBad ? "and is not JSON"
                          : builder_.Value().type != Json::Type::kObject
                              ? "and is not an object"
                              : handler_.OnEvent(builder_.Value());
      if (cause != nullptr) NoteBad(offset, cause);
      if (Offset(at_) == offset) return SkipToKnownMember();  // No event follows the bad one.
    }
  }

  bool ReadMembers() {
    for (++at_;;) {
      const char next = Next();
      if (Rest().empty()) return false;
      if (next == ',' || next == '}') {
        ++at_;
        if (next == '}') return true;
        continue;
      }
      Parsed parsed = next == '"' ? Parse(/*is_event=*/false) : Parsed::kBad;
      if (parsed == Parsed::kValue) {
        const std::string key(builder_.Value().text);
        if (Next() == ':') ++at_;
        if (key == "traceEvents" && Next() == '[') {
          if (!ReadEvents()) return false;
          continue;
        }
        Next();
        parsed = Parse(/*is_event=*/false);
        if (parsed == Parsed::kValue) handler_.OnMember(key, builder_.Value());
      }
      if (parsed == Parsed::kEnd || (parsed == Parsed::kBad && !SkipToKnownMember())) return false;
    }
  }

  // Passes over damage outside the events, up to something that matters or to the last brace.
  bool SkipToKnownMember() {
    constexpr std::string_view kKeys[] = {"\"traceEvents\"", "\"baseTimeNanoseconds\"",
                                          "\"distributedInfo\"", "\"deviceProperties\""};
    for (++at_; Next(), !Rest().empty(); ++at_) {
      if (std::ranges::any_of(kKeys, [&](auto key) { return Rest().starts_with(key); }))
        return true;
      if (has_ended_ && text_[at_] == '}' && FromFirstToken(Rest().substr(1)).empty()) return true;
    }
    return false;
  }

  const std::string& path_;
  ReadAhead stream_;
  TraceJsonHandler& handler_;
  JsonBuilder builder_;
  std::string text_, work_;  // The same part of the file twice, since parsing overwrites it.
  std::string repaired_;
  uint64_t passed_ = 0;  // The bytes before `text_`.
  size_t at_ = 0;
  bool has_ended_ = false, has_events_ = false;
  uint64_t bad_count_ = 0, first_bad_at_ = 0;
  const char* first_bad_cause_ = "";
};

}  // namespace

bool StartsAsJson(std::string_view head) {
  head = FromFirstToken(head);
  const std::string_view inside = FromFirstToken(head.substr(head.empty() ? 0 : 1));
  if (head.starts_with('{')) return inside.empty() || inside[0] == '"' || inside[0] == '}';
  return head.starts_with('[') &&
         (inside.empty() || inside[0] == '{' || inside[0] == '[' || inside[0] == ']');
}

bool StartsAsTraceJson(std::string_view head) {
  const auto has = [&](std::string_view key) { return head.find(key) != head.npos; };
  if (!StartsAsJson(head)) return false;
  if (FromFirstToken(head).starts_with('[')) return has("\"ph\"") && has("\"pid\"");
  return has("\"traceEvents\"") || has("\"distributedInfo\"") || has("\"deviceProperties\"") ||
         has("\"baseTimeNanoseconds\"");
}

TraceJsonOutcome ReadTraceJson(const std::string& path, TraceJsonHandler& handler) {
  return TraceJsonReader(path, handler).Read();
}

}  // namespace gpuprof::foreign
