#include "viewer-export/input/kineto/events.h"

#include <algorithm>

#include "viewer-export/input/foreign/calls.h"

namespace gpuprof::foreign {
namespace {

using format::Direction;
using format::Field;
using format::Kind;
using format::Memory;

// The 7 of 7, "7" or "stream 7".
int64_t NumberAtEnd(const Json& id) {
  const std::string_view digits = id.text.substr(id.text.find_last_not_of("0123456789") + 1);
  return id.Number().value_or(Json{.text = digits}.NumberOr(0));
}

std::array<uint32_t, 3> ThreeSizes(const Json& list) {
  std::array<uint32_t, 3> sizes{};
  size_t axis = 0;
  for (const Json& size : list) {
    if (axis < sizes.size()) sizes.at(axis++) = size.NumberOr(0);
  }
  return sizes;
}

// ROCm says only "Host", which may be either kind.
Memory MemoryNamed(std::string_view words) {
  if (words.starts_with("Pageable")) return Memory::kPageable;
  if (words.starts_with("Pinned")) return Memory::kPinned;
  if (words.starts_with("Device")) return Memory::kDevice;
  if (words.starts_with("Array")) return Memory::kArray;
  return words.starts_with("Managed") ? Memory::kManaged : Memory::kUnknown;
}

std::string_view TextAfter(std::string_view marker, std::string_view text) {
  const size_t at = text.find(marker);
  return at == text.npos ? "" : text.substr(at + marker.size());
}

// From a name such as "Memcpy HtoD (Pinned -> Device)". An array is device memory.
Direction DirectionNamed(std::string_view name) {
  const std::string_view way = TextAfter(" ", name).substr(0, 4);
  if (way.size() < 4 || way.substr(1, 2) != "to") return Direction::kUnknown;
  if (way == "PtoP") return Direction::kPeerToPeer;
  if (way[0] == 'H') return way[3] == 'H' ? Direction::kHostToHost : Direction::kHostToDevice;
  return way[3] == 'H' ? Direction::kDeviceToHost : Direction::kDeviceToDevice;
}

// As the library writes shapes: "[[2, 3], []]".
void AppendLists(const Json& value, std::string& text) {
  if (value.type != Json::Type::kArray) return void(text += value.text);
  text += '[';
  for (const Json& part : value) {
    if (&part != &value + 1) text += ", ";
    AppendLists(part, text);
  }
  text += ']';
}

}  // namespace

ChromeEvent::ChromeEvent(const Json& event) {
  static constexpr Json kAbsent;
  pid = tid = ts = dur = args = &kAbsent;
  for (const Json& member : event) {
    const std::string_view key = member.key;
    if (key == "ph")
      phase = member.text;
    else if (key == "cat")
      category = member.text;
    else if (key == "name")
      name = member.text;
    else if (key == "pid")
      pid = &member;
    else if (key == "tid")
      tid = &member;
    else if (key == "ts")
      ts = &member;
    else if (key == "dur")
      dur = &member;
    else if (key == "args")
      args = &member;
  }
}

std::optional<Item> ChromeEvent::Timed() const {
  constexpr int kMicroseconds = 3;
  const std::optional<int64_t> start = ts->Number(kMicroseconds);
  const std::optional<int64_t> length = phase == "X" ? dur->Number(kMicroseconds) : 0;
  if (!start || !length || *start < -kLatestTime || *start > kLatestTime || *length < 0 ||
      *length > std::min(kLatestTime - *start, kMaxDuration)) {
    return std::nullopt;
  }
  return Item{*start, *start + *length};
}

bool ReadGpuOperation(const ChromeEvent& event, Recording& recording, Item& item) {
  const std::string_view category = event.category;
  item.kind = category == "kernel" || category == "Kernel"       ? Kind::kKernel
              : category == "gpu_memcpy" || category == "Memcpy" ? Kind::kMemcpy
              : category == "gpu_memset" || category == "Memset" ? Kind::kMemset
                                                                 : Kind::kNone;
  if (item.kind == Kind::kNone) return false;
  const auto either = [&](std::string_view key, std::string_view other, int64_t otherwise) {
    return (event[key] ? event[key] : event[other]).NumberOr(otherwise);
  };
  Label label{
      .device = static_cast<DeviceId>(either("device", "inDevice", NumberAtEnd(*event.pid))),
      .context = static_cast<uint32_t>(either("context", "inContext", 0)),
      .stream = static_cast<StreamId>(event["stream"].NumberOr(NumberAtEnd(*event.tid)))};
  if (item.kind == Kind::kKernel) {
    label.name = Name(event.name);
    label.grid = ThreeSizes(event["grid"]);
    label.block = ThreeSizes(event["block"]);
    label.registers = event["registers per thread"].NumberOr(0);
    label.static_shared_bytes = event["shared memory"].NumberOr(0);
  } else if (item.kind == Kind::kMemset) {
    label.target_memory = MemoryNamed(TextAfter("(", event.name));
  } else {
    label.direction = DirectionNamed(event.name);
    label.source_memory = MemoryNamed(TextAfter("(", event.name));
    label.target_memory = MemoryNamed(TextAfter("-> ", event.name));
    label.source_device = static_cast<DeviceId>(event["fromDevice"].NumberOr(0));
    label.target_device = static_cast<DeviceId>(event["toDevice"].NumberOr(0));
    item.SetIf(Field::kCount, event["copies"].Number());
  }
  item.label = recording.Intern(label);
  item.Set(Field::kId, event["correlation"].NumberOr(0));
  if (item.kind != Kind::kKernel)
    item.Set(Field::kBytes, std::max<int64_t>(event["bytes"].NumberOr(0), 0));
  if (const int64_t node = event["graph node id"].NumberOr(0)) item.Set(Field::kGraphNode, node);
  return true;
}

bool ReadGpuCall(const ChromeEvent& event, Recording& recording, Item& item) {
  const std::string_view category = event.category;
  const bool is_driver = category == "cuda_driver" || category == "Driver";
  if (!is_driver && category != "cuda_runtime" && category != "Runtime") return false;
  Label label = GpuCallLabel(event.name, is_driver);
  label.captured = static_cast<bool>(event["captured"]);
  item.kind = Kind::kCallBegin;
  item.label = recording.Intern(label);
  item.Set(Field::kId, event["correlation"].NumberOr(0));
  return true;
}

void ReadOperator(const ChromeEvent& event, format::Scope scope, Recording& recording, Item& item) {
  std::string shapes;
  AppendLists(event["Input Dims"] ? event["Input Dims"] : event["Input dims"], shapes);
  item.kind = Kind::kOperatorBegin;
  item.label =
      recording.Intern({.name = Name(event.name), .scope = scope, .input_shapes = Name(shapes)});
}

void ReadMemoryChange(const ChromeEvent& event, Recording& recording, Item& item) {
  const int64_t bytes = event["Bytes"].NumberOr(0);
  const auto type = static_cast<uint32_t>(event["Device Type"].NumberOr(0));
  const int64_t device = type == 0 ? 0 : std::max<int64_t>(event["Device Id"].NumberOr(0), 0);
  item.kind = bytes < 0 || event.name == "[free]" ? Kind::kTensorFree : Kind::kTensorAllocate;
  item.label = recording.Intern({.device = static_cast<DeviceId>(device), .device_type = type});
  item.Set(Field::kBytes, bytes < 0 ? -static_cast<uint64_t>(bytes) : bytes);
  item.SetIf(Field::kAddress, event["Addr"].Number());
}

std::string_view InParentheses(std::string_view text) {
  const size_t open = text.find('('), close = text.rfind(')');
  return open < close && close != text.npos ? text.substr(open + 1, close - open - 1) : "";
}

}  // namespace gpuprof::foreign
