// Tables as JSON. A table may be too long for memory, so each row is a value of its own, on one
// line.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {
namespace {

using Json = nlohmann::ordered_json;

struct ToJson {
  Json operator()(std::monostate /*empty*/) const { return nullptr; }
  Json operator()(Name text) const { return ValidUtf8(text.View()); }
  // With the digits that CSV has.
  Json operator()(double real) const { return std::stod(fmt::format("{:.6f}", real)); }
  Json operator()(std::integral auto number) const { return number; }
};

Json BinsToJson(const Histogram& bins) {
  Json json = Json::array();
  for (const Bin& bin : bins) {
    json.push_back({{"from_ns", bin.from}, {"to_ns", bin.to}, {"count", bin.count}});
  }
  return json;
}

// The library puts spaces after colons only where it also breaks lines.
void WriteOnOneLine(const Json& value, bool as_ascii, Output& output) {
  const std::string lines = value.dump(0, ' ', as_ascii);
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    output << line << (line.ends_with(',') ? " " : "");
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
  }
}

void WriteRows(const Table& table, Output& output) {
  Json object;
  for (const Column& column : table.columns) object[column.name] = nullptr;
  bool any = false;
  output << '[';
  table.ForEachRow([&](const Row& row) {
    bool has_controls = false;  // JSON is often printed to a terminal.
    auto member = object.begin();
    for (size_t i = 0; i < row.size(); ++i, ++member) {
      *member = table.columns[i].unit == Unit::kHistogram
                    ? BinsToJson(table.histograms[std::get<uint64_t>(row[i])])
                    : std::visit(ToJson(), row[i]);
      if (const auto* text = std::get_if<Name>(&row[i])) has_controls |= HasControls(text->View());
    }
    output << (std::exchange(any, true) ? ",\n  " : "\n  ");
    WriteOnOneLine(object, has_controls, output);
  });
  output << (any ? "\n]" : "]");
}

}  // namespace

void WriteJson(const Table& table, Output& output) {
  WriteRows(table, output);
  output << '\n';
}

void WriteJson(std::span<const Table> tables, Output& output) {
  output << '{';
  for (const Table& table : tables) {
    output << (&table == tables.data() ? "\n" : ",\n") << Json(table.name).dump() << ": ";
    WriteRows(table, output);
  }
  output << "\n}\n";
}

}  // namespace gpuprof
