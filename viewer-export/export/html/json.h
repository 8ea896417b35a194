// The pieces of the page's data. page/data.d.ts describes the whole.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/base/output.h"

namespace gpuprof::html {

// Spelt as in a terminal, and without its middle if it is very long.
std::string Text(std::string_view text);
// The same for the name of code. If there is a shorter form, it is the pair [whole, short].
std::string Code(std::string_view text);
// A string if JavaScript would round it.
std::string Integer(uint64_t number);

template <typename Items, typename Write>
void WriteArray(const Items& items, Output& output, Write write) {
  output << '[';
  std::string_view comma;
  for (const auto& item : items) {
    output << std::exchange(comma, ",");
    write(item);
  }
  output << ']';
}

// Rows that the table streams are written up to `most_rows`, and counted beyond.
void WriteTable(const Table& table, size_t most_rows, Output& output);

}  // namespace gpuprof::html
