#include "viewer-export/base/quantities.h"

#include <fmt/core.h>

#include <initializer_list>

namespace gpuprof {
namespace {

// Three significant digits, in the largest unit that leaves a whole part.
std::string Scaled(uint64_t number, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  if (number < 1000) return fmt::format("{} {}", number, *unit);
  auto value = static_cast<double>(number);
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, *unit);
}

}  // namespace

std::string ReadableTime(uint64_t nanoseconds) {
  return Scaled(nanoseconds, {"ns", "us", "ms", "s"});
}

std::string ReadableInstant(int64_t nanoseconds) {
  const uint64_t size = nanoseconds < 0 ? 0 - static_cast<uint64_t>(nanoseconds) : nanoseconds;
  return fmt::format("{}{}.{:09} s", nanoseconds < 0 ? "-" : "", size / 1'000'000'000,
                     size % 1'000'000'000);
}

std::string ReadableBytes(uint64_t bytes) { return Scaled(bytes, {"B", "kB", "MB", "GB", "TB"}); }

}  // namespace gpuprof
