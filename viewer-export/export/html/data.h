// The pieces of the page's data. page/data.d.ts describes the whole.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "viewer-export/reports/common/table.h"

namespace gpuprof::html {

using Json = nlohmann::ordered_json;

// Spelt as in a terminal, and without its middle if it is very long.
std::string Text(std::string_view text);
// The same for the name of code. If there is a shorter form, it is the pair [whole, short].
Json Code(std::string_view text);

// Rows that the table streams are given up to `most_rows`, and counted beyond.
Json ToJson(const Table& table, size_t most_rows);

}  // namespace gpuprof::html
