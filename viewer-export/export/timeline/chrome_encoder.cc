#include "viewer-export/export/timeline/chrome_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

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

std::string JsonNumber(format::PayloadType type, uint64_t bits) {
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

void AddMember(std::string_view key, std::string_view json, std::string& out) {
  out.append(",\"").append(key).append("\":").append(json);
}

}  // namespace

void ChromeEncoder::Heading(std::string_view category, std::string_view name,
                            std::optional<uint32_t> color, std::string& out) {
  out.append(R"(,"cat":")").append(category).append(R"(","name":)").append(JsonString(name));
  if (color) Text("cname", NearestPaletteColor(*color), out);
}

void ChromeEncoder::Text(std::string_view key, std::string_view text, std::string& out) {
  AddMember(key, JsonString(text), out);
}

void ChromeEncoder::List(std::string_view key, std::string_view json, std::string& out) {
  AddMember(key, json, out);
}

void ChromeEncoder::Number(std::string_view key, format::PayloadType type, uint64_t bits,
                           std::string& out) {
  AddMember(key, JsonNumber(type, bits), out);
}

void ChromeEncoder::Flag(std::string_view key, std::string& out) { AddMember(key, "true", out); }

}  // namespace gpuprof
