// What the events of torch.profiler and of our own Chrome export have in common.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "viewer-export/input/foreign/recording.h"
#include "viewer-export/input/kineto/json.h"

namespace gpuprof::foreign {

struct ChromeEvent {
  explicit ChromeEvent(const Json& event);

  // An item with the event's times, or none if they are absent or make no sense.
  std::optional<Item> Timed() const;
  const Json& operator[](std::string_view argument) const { return (*args)[argument]; }

  std::string_view phase, category, name;
  const Json *pid, *tid, *ts, *dur, *args;
};

inline constexpr const char* kNoUsableTimes = "and has no usable \"ts\" and \"dur\"";

// Each fills in an item that has its times, process and thread. Those that return false have found
// an event of another category.
bool ReadGpuOperation(const ChromeEvent& event, Recording& recording, Item& item);
bool ReadGpuCall(const ChromeEvent& event, Recording& recording, Item& item);
void ReadOperator(const ChromeEvent& event, format::Scope scope, Recording& recording, Item& item);
void ReadMemoryChange(const ChromeEvent& event, Recording& recording, Item& item);

// The "main" of "thread 7 (main)", or "".
std::string_view InParentheses(std::string_view text);

}  // namespace gpuprof::foreign
