#include "tests/replay/database.h"

#include <stdexcept>

namespace gpuprof::replay {

Row::Row(sqlite3_stmt* statement) : statement_(statement) {
  for (int i = 0; i < sqlite3_column_count(statement); ++i) {
    columns_[sqlite3_column_name(statement, i)] = i;
  }
}

std::optional<int> Row::IndexIfNotNull(std::string_view column) const {
  const auto found = columns_.find(column);
  if (found == columns_.end() || sqlite3_column_type(statement_, found->second) == SQLITE_NULL) {
    return std::nullopt;
  }
  return found->second;
}

std::optional<int64_t> Row::Find(std::string_view column) const {
  const auto index = IndexIfNotNull(column);
  if (!index) return std::nullopt;
  return sqlite3_column_int64(statement_, *index);
}

std::optional<double> Row::FindReal(std::string_view column) const {
  const auto index = IndexIfNotNull(column);
  if (!index) return std::nullopt;
  return sqlite3_column_double(statement_, *index);
}

std::optional<std::string> Row::FindText(std::string_view column) const {
  const auto index = IndexIfNotNull(column);
  if (!index) return std::nullopt;
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, *index));
  return text != nullptr ? text : "";
}

Database::Database(std::string& content) {
  // These header bytes ask for a write-ahead log, which a database in memory cannot have.
  if (content.size() > 19) content[18] = content[19] = 1;
  sqlite3* connection = nullptr;
  const int opened = sqlite3_open(":memory:", &connection);
  connection_.reset(connection);
  Check(opened == SQLITE_OK &&
        sqlite3_deserialize(connection, "main", reinterpret_cast<unsigned char*>(content.data()),
                            content.size(), content.size(),
                            SQLITE_DESERIALIZE_READONLY) == SQLITE_OK);
}

void Database::Check(bool succeeded) const {
  if (succeeded) return;
  throw std::runtime_error(std::string("SQLite: ") + sqlite3_errmsg(connection_.get()));
}

bool Database::ForEachRow(const std::string& table,
                          const std::function<void(const Row&)>& visit) const {
  sqlite3_stmt* statement = nullptr;
  const std::string query = "SELECT * FROM " + table;
  const int prepared =
      sqlite3_prepare_v2(connection_.get(), query.c_str(), -1, &statement, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  if (std::string_view(sqlite3_errmsg(connection_.get())).starts_with("no such table"))
    return false;
  Check(prepared == SQLITE_OK);
  const Row row(statement);
  int result = SQLITE_OK;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) visit(row);
  Check(result == SQLITE_DONE);
  return true;
}

}  // namespace gpuprof::replay
