// An event on its way to a channel. It lives on the hook's stack and owns nothing. trace.proto says
// which fields and attributes go with each kind.
#pragma once

#include <atomic>
#include <cstring>
#include <span>
#include <string_view>

#include "collector/base/process_tables.h"
#include "collector/format/framing.h"
#include "collector/format/spool_layout.h"

namespace gpuprof {

using format::DefinitionField;
using format::Field;
using format::Kind;
using format::LabelTag;

// Cuts `text` to `limit` bytes, between UTF-8 characters, and counts that.
[[gnu::always_inline]] inline std::string_view Shorten(std::string_view text,
                                                       size_t limit = format::kMaxNameBytes) {
  if (text.size() <= limit) [[likely]] {
    return text;
  }
  CountLoss(format::Loss::kNamesTruncated);
  size_t size = limit;
  while (size > limit - 3 && (text[size] & 0xC0) == 0x80) --size;
  return text.substr(0, size);
}

// A small message, encoded as its fields are added. Each may be added once. Unlike protozero it
// neither allocates nor throws, so hooks and signal handlers can use it.
template <typename Tag>
class SmallMessage {
 public:
  static constexpr size_t kMaxShortText = 255;

  template <typename Number>
  void AddNumber(Tag tag, Number value) {
    AddKey(tag, kVarint);
    AddVarint(static_cast<uint64_t>(value));
  }
  void AddFixed32(Tag tag, uint32_t value) {
    AddKey(tag, kFixed32);
    AddBytes({reinterpret_cast<const char*>(&value), sizeof value});
  }
  // The message has room for two such texts.
  void AddShortText(Tag tag, std::string_view text) {
    text = text.substr(0, kMaxShortText);
    AddKey(tag, kLengthPrefixed);
    AddVarint(text.size());
    AddBytes(text);
  }
  // Does not copy the text, so nothing may be added after it. At most kMaxNameBytes.
  void EndWithText(Tag tag, std::string_view text) {
    tail_ = text;
    AddKey(tag, kLengthPrefixed);
    AddVarint(tail_.size());
  }

  // The encoding is Head followed by Tail.
  std::string_view Head() const { return {bytes_, size_}; }
  std::string_view Tail() const { return tail_; }

 private:
  enum WireType : uint8_t { kVarint = 0, kLengthPrefixed = 2, kFixed32 = 5 };

  void AddKey(Tag tag, WireType type) { AddVarint(static_cast<uint32_t>(tag) << 3 | type); }
  void AddVarint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_[size_++] = static_cast<char>(value | 0x80);
    bytes_[size_++] = static_cast<char>(value);
  }
  void AddBytes(std::string_view bytes) { size_ += bytes.copy(bytes_ + size_, bytes.size()); }

  size_t size_ = 0;
  std::string_view tail_;
  char bytes_[1024];
};

// Label's fields besides its name.
using Attributes = SmallMessage<LabelTag>;

// Names a frame of interpreted code. The channel puts its reference into `frame`.
struct ScriptFunction {
  static constexpr size_t kMaxTextBytes = 32 << 10;  // For all of an event's together.
  std::string_view name, file;
  format::StackFrame* frame;
  bool is_lasting = false;  // The texts will never change or move, so their address names them.
};

class PendingEvent {
 public:
  explicit PendingEvent(Kind event_kind) : kind(event_kind) {}

  [[gnu::always_inline]] void SetName(std::string_view name) { name_ = Shorten(name); }
  void Set(format::AnyField auto field, uint64_t value) {
    fields_ |= format::Bit(field);
    values_[static_cast<size_t>(field)] = value;
  }
  // Makes it a definition, which a flight recorder keeps: see DefinitionField in trace.proto.
  void Define() { flags_ |= format::RecordHeader::kDefinition; }
  // As Define, and the ranges and operators that are open on its thread are kept with it.
  void DefineInContext() {
    flags_ |= format::RecordHeader::kDefinition | format::RecordHeader::kInContext;
  }
  // The stack frames are innermost first, and at most kMaxStackDepth.
  void SetStack(std::span<const format::StackFrame> stack) {
    stack_ = {reinterpret_cast<const char*>(stack.data()), stack.size_bytes()};
    if (!stack.empty()) fields_ |= format::Bit(Field::kStack);
  }

  // Gives the stack a key, by which Channel::AttachKnownStack finds it later. No other stack may
  // have that key, and it is never 0. A signal handler may overwrite the stack with another, so the
  // key is used only if `takes`, which counts the stacks taken there, is still `own_take`.
  void SetStackKey(uint64_t key, const std::atomic<uint32_t>& takes, uint32_t own_take) {
    stack_key_ = key;
    takes_ = &takes;
    own_take_ = own_take;
  }

  // For the stack's frames of interpreted code; at most 256. The event can then be emitted only
  // once.
  void SetScriptFunctions(std::span<const ScriptFunction> functions) { functions_ = functions; }
  std::span<const ScriptFunction> ScriptFunctions() const { return functions_; }

  Kind kind;
  Attributes attributes;

 private:
  friend class Channel;

  uint8_t flags_ = 0;
  uint16_t fields_ = 0;
  std::string_view name_;
  std::string_view stack_;
  uint64_t stack_key_ = 0;
  const std::atomic<uint32_t>* takes_;  // These two are set with the key.
  uint32_t own_take_;
  // A reference into the dictionary, in place of stack_.
  uint32_t known_stack_ = 0, known_generation_ = 0;
  std::span<const ScriptFunction> functions_;
  uint64_t values_[format::kMaxFields];
};

}  // namespace gpuprof
