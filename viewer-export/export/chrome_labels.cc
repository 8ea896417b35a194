#include "viewer-export/export/chrome_labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "viewer-export/analysis/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/read/demangle.h"

namespace gpuprof {
namespace {

using format::Kind;

// chrome://tracing takes colours only by the names of its own palette.
std::string_view NearestPaletteColor(uint32_t rgb) {
  struct Color {
    std::string_view name;
    uint32_t rgb;
  };
  static constexpr Color kPalette[] = {
      {"black", 0x000000},
      {"grey", 0xDDDDDD},
      {"generic_work", 0x7D7D7D},
      {"white", 0xFFFFFF},
      {"yellow", 0xFFFF00},
      {"olive", 0x646400},
      {"good", 0x007D00},
      {"rail_load", 0x0DA861},
      {"terrible", 0xB40000},
      {"rail_animation", 0xF44A3F},
      {"thread_state_iowait", 0xFF8C00},
      {"rail_response", 0x4387FD},
      {"vsync_highlight_color", 0x0000FF},
      {"detailed_memory_dump", 0xB400B4},
  };
  const auto distance = [&](const Color& color) {
    int squares = 0;
    for (const int shift : {0, 8, 16}) {
      const int difference = uint8_t(rgb >> shift) - uint8_t(color.rgb >> shift);
      squares += difference * difference;
    }
    return squares;
  };
  return std::ranges::min(kPalette, {}, distance).name;
}

std::string Members(std::string_view category, std::string_view name) {
  return fmt::format(R"(,"cat":"{}","name":{})", category, JsonString(name));
}

std::string Argument(std::string_view key, std::string_view text) {
  return text.empty() ? "" : fmt::format(R"(,"{}":{})", key, JsonString(text));
}

// Whether the text is lists of whole numbers in JSON. A trace may hold anything.
bool IsListsOfNumbers(std::string_view text) {
  constexpr int kMaxDepth = 3;
  int depth = 0;
  char previous = ',';
  for (size_t i = 0; i < text.size(); previous = text[i++]) {
    const char c = text[i];
    const bool after_digit = previous >= '0' && previous <= '9';
    const bool after_value = after_digit || previous == ']';
    const bool after_zero = previous == '0' && (text[i - 2] == '[' || text[i - 2] == ' ');
    const bool fits = c == '['   ? !after_value && ++depth <= kMaxDepth
                      : c == ']' ? (after_value || previous == '[') && --depth >= 0
                      : c == ',' ? after_value && depth > 0
                      : c == ' '
                          ? previous == ',' && depth > 0
                          : c >= '0' && c <= '9' && depth > 0 &&
                                (after_digit ? !after_zero : previous == '[' || previous == ' ');
    if (!fits) return false;
  }
  return depth == 0 && previous == ']';
}

std::string DescribeTransfer(const Transfer& transfer) {
  const Label& label = *transfer.label;
  std::string text = Argument("transfer", transfer.IsSend()      ? "send"
                                          : transfer.IsReceive() ? "receive"
                                                                 : "collective");
  const auto add = [&](std::string_view key, std::optional<uint64_t> value) {
    if (!value) return;
    text += fmt::format(R"(,"{}":{})", key, PayloadValue(format::PayloadType::kUnsigned, *value));
  };
  add("bytes", transfer.bytes);
  add(transfer.IsCollective() ? "root" : "peer", transfer.peer);
  add("tag", transfer.tag);
  if (label.communicator != 0)
    text += Argument("communicator", CommunicatorName(label.communicator));
  if (label.communicator_size != 0) add("communicator_size", label.communicator_size);
  add("number", transfer.number);
  return text;
}

}  // namespace

std::string TransferArguments(std::span<const Transfer> transfers) {
  // A blocking receive is there twice, and its end says what really came.
  const bool has_end = !std::ranges::all_of(transfers, &Transfer::starts);
  std::vector<std::string> parts;
  uint64_t bytes = 0;
  for (const Transfer& transfer : transfers) {
    if (has_end && transfer.starts && transfer.IsReceive() && transfer.label->blocking) continue;
    parts.push_back(DescribeTransfer(transfer));
    bytes += transfer.bytes;
  }
  if (parts.size() < 2) return parts.empty() ? "" : parts[0];
  std::string list;
  for (const std::string& part : parts) list += ",{" + part.substr(1) + "}";
  return fmt::format(R"(,"bytes":{},"transfers":[{}])",
                     PayloadValue(format::PayloadType::kUnsigned, bytes), list.substr(1));
}

ChromeLabel DescribeAnnotation(const Label& label, std::string_view name) {
  ChromeLabel result{Members("user_annotation", name), Argument("domain", label.domain.View())};
  if (label.color) {
    result.members += fmt::format(R"(,"cname":"{}")", NearestPaletteColor(*label.color));
    result.arguments += fmt::format(R"(,"color":"#{:06x}")", *label.color & 0xFFFFFF);
  }
  if (label.category != 0) result.arguments += fmt::format(R"(,"category":{})", label.category);
  result.arguments += Argument("category_name", label.category_name.View());
  return result;
}

ChromeLabel DescribeCall(const Label& label, const Stack* stack) {
  const char* category = label.api == format::Api::kCudaDriver ? "cuda_driver"
                         : label.api == format::Api::kBlocked  ? "blocked"
                         : label.api == format::Api::kMpi      ? "mpi"
                         : label.IsWait()                      ? "os_runtime"
                                                               : "cuda_runtime";
  ChromeLabel result{Members(category, label.name.View()),
                     Argument("kernel", Demangle(label.kernel.View()))};
  if (label.captured) result.arguments += R"(,"captured":true)";
  if (stack != nullptr) {
    std::string folded;
    for (const StackFrame& frame : *stack) {
      folded += (folded.empty() ? "" : ";") + FoldedFrame(NameWithLine(frame).View());
    }
    result.arguments += Argument("site", Site(*stack, 1).View()) + Argument("stack", folded);
  }
  return result;
}

ChromeLabel DescribeOperator(const Label& label, Name site) {
  const bool is_range = label.scope == format::Scope::kUserRange;
  const std::string_view shapes = label.input_shapes.View();
  return {Members(is_range ? "user_annotation" : "cpu_op", label.name.View()),
          (IsListsOfNumbers(shapes) ? fmt::format(R"(,"Input Dims":{})", shapes)
                                    : Argument("Input Dims", shapes)) +
              Argument("site", site.View())};
}

ChromeLabel DescribeMemoryChange(const Label& label, bool is_free, Name site) {
  const int64_t device = label.device_type == 0 ? -1 : int64_t{label.device};
  return {Members("cpu_instant_event", is_free ? "[free]" : "[allocate]"),
          fmt::format(R"(,"Device Type":{},"Device Id":{})", label.device_type, device) +
              Argument("site", site.View())};
}

ChromeLabel DescribeOperation(const Operation& operation, Name name) {
  const Label& label = *operation.label;
  const char* category = operation.kind == Kind::kKernel   ? "kernel"
                         : operation.kind == Kind::kMemcpy ? "gpu_memcpy"
                                                           : "gpu_memset";
  ChromeLabel result{Members(category, name.View()),
                     fmt::format(R"(,"device":{},"context":{},"stream":{})", label.device,
                                 label.context, label.stream.value_or(0))};
  if (operation.kind == Kind::kKernel) {
    const auto &grid = label.grid, &block = label.block;
    result.arguments += fmt::format(
        R"(,"grid":[{},{},{}],"block":[{},{},{}],"registers per thread":{},"shared memory":{})",
        grid[0], grid[1], grid[2], block[0], block[1], block[2], label.registers,
        uint64_t{label.static_shared_bytes} + label.dynamic_shared_bytes);
  } else if (label.direction == format::Direction::kPeerToPeer) {
    result.arguments +=
        fmt::format(R"(,"fromDevice":{},"toDevice":{})", label.source_device, label.target_device);
  }
  return result;
}

std::string PayloadValue(format::PayloadType type, uint64_t bits) {
  constexpr uint64_t kLargestExact = (uint64_t{1} << 53) - 1;
  if (type == format::PayloadType::kDouble) {
    const auto value = std::bit_cast<double>(bits);
    const std::string text = fmt::format("{}", value);
    return std::isfinite(value) ? text : JsonString(text);
  }
  const bool negative = type == format::PayloadType::kSigned && static_cast<int64_t>(bits) < 0;
  const uint64_t magnitude = negative ? -bits : bits;
  const std::string text = (negative ? "-" : "") + std::to_string(magnitude);
  return magnitude <= kLargestExact ? text : JsonString(text);
}

}  // namespace gpuprof
