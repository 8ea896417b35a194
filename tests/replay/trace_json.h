// Reads Chrome trace JSON without losing digits, and without holding every event at once.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace gpuprof::replay {

// Gives each element of `traceEvents` to `on_event`, and returns the rest of the document.
// Numbers with a fraction or an exponent become strings of their digits. Throws on bad JSON.
nlohmann::json ReadTraceJson(const std::string& text,
                             const std::function<void(const nlohmann::json&)>& on_event);

// The decimal number times ten to the `shift`, rounded. Nothing if it is no number, or too big.
std::optional<int64_t> ParseDecimal(std::string_view text, int shift);

}  // namespace gpuprof::replay
