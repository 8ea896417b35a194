#include "viewer-export/input/nsight/tables.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>
#include <filesystem>

#include "viewer-export/base/error.h"

namespace gpuprof::foreign {
namespace {

// An immutable file needs no lock and no journal, so it also opens in a folder that is read-only.
std::string ReadOnlyUri(const std::string& path) {
  std::string uri = "file://";
  for (const char c : std::filesystem::absolute(path).string()) {
    uri += c == '%' || c == '?' || c == '#' ? fmt::format("%{:02X}", c) : std::string(1, c);
  }
  return uri + "?immutable=1";
}

}  // namespace

int TableRow::IndexOf(const char* column) const {
  auto known = std::ranges::find(indexes_, column, [](const auto& entry) { return entry.first; });
  if (known == indexes_.end()) {
    int index = sqlite3_column_count(statement_) - 1;
    while (index >= 0 && sqlite3_stricmp(sqlite3_column_name(statement_, index), column) != 0)
      --index;
    known = indexes_.emplace(known, column, index);
  }
  const int index = known->second;
  return index < 0 || sqlite3_column_type(statement_, index) == SQLITE_NULL ? -1 : index;
}

std::optional<int64_t> TableRow::Find(const char* column) const {
  const int index = IndexOf(column);
  return index < 0 ? std::nullopt : std::optional<int64_t>(sqlite3_column_int64(statement_, index));
}

std::optional<double> TableRow::Real(const char* column) const {
  const int index = IndexOf(column);
  return index < 0 ? std::nullopt : std::optional(sqlite3_column_double(statement_, index));
}

std::string_view TableRow::Bytes(const char* column) const {
  const int index = IndexOf(column);
  const void* bytes = index < 0 ? nullptr : sqlite3_column_blob(statement_, index);
  if (bytes == nullptr) return {};
  return {static_cast<const char*>(bytes),
          static_cast<size_t>(sqlite3_column_bytes(statement_, index))};
}

Tables::Tables(const std::string& path, const std::string& shown)
    : shown_(shown), database_(nullptr, sqlite3_close), names_{"sqlite_master"} {
  sqlite3* database = nullptr;
  const int status =
      sqlite3_open_v2(ReadOnlyUri(path).c_str(), &database,
                      SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(database);
  if (status != SQLITE_OK)
    throw Error(fmt::format("cannot read {}: {}", shown, sqlite3_errstr(status)));
  // Despite its name, this writes nothing. It makes SQLite accept a file that is cut short.
  sqlite3_db_config(database, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1, nullptr);
  sqlite3_db_config(database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  constexpr int kLongestValue = 16 << 20;
  sqlite3_limit(database, SQLITE_LIMIT_LENGTH, kLongestValue);

  // A view could run without end.
  ForEach(
      "sqlite_master", [&](const TableRow& row) { names_.emplace(row.Bytes("name")); },
      "WHERE type = 'table'");
  names_.erase("sqlite_master");
  if (names_.empty() && !first_error_.empty()) {
    throw Error(
        fmt::format("{} is cut short or damaged, and its list of tables is lost ({}); "
                    "export it again",
                    shown, first_error_));
  }
}

bool Tables::HasRows(std::string_view table) {
  bool has_rows = false;
  ForEach(table, [&](const TableRow& /*row*/) { has_rows = true; }, "LIMIT 1");
  return has_rows;
}

void Tables::ForEach(std::string_view table, const std::function<void(const TableRow&)>& visit,
                     std::string_view clause) {
  if (!Has(table) || table.find('"') != table.npos) return;
  const std::string query = fmt::format("SELECT * FROM \"{}\" {}", table, clause);
  sqlite3_stmt* statement = nullptr;
  int status = sqlite3_prepare_v2(database_.get(), query.c_str(), -1, &statement, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  if (status == SQLITE_OK) {
    const TableRow row(statement);
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) visit(row);
  }
  if (status == SQLITE_DONE) return;
  damaged_.emplace(table == "sqlite_master" ? "its list of tables" : table);
  if (first_error_.empty()) first_error_ = sqlite3_errmsg(database_.get());
}

std::string Tables::Damage() const {
  if (damaged_.empty()) return "";
  std::string tables;
  for (const std::string& table : damaged_) tables += (tables.empty() ? "" : ", ") + table;
  return fmt::format("{} is cut short or damaged ({}), so rows are missing from {}", shown_,
                     first_error_, tables);
}

}  // namespace gpuprof::foreign
