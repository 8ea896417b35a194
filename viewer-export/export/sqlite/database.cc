#include "viewer-export/export/sqlite/database.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "viewer-export/base/error.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/sqlite/file.h"

namespace gpuprof::sqlite {
namespace {

// The limit before SQLite 3.32.
constexpr size_t kMaxParameters = 999;

// Python refuses to read invalid text, and SQL's functions stop at a zero byte.
std::string ValidText(std::string_view text) { return ValidUtf8(text, /*without_nulls=*/true); }

int Bind(sqlite3_stmt* statement, int index, const Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value.content)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* text = std::get_if<std::string_view>(&value.content)) {
    return sqlite3_bind_text(statement, index, text->data(), text->size(), SQLITE_STATIC);
  }
  const auto* real = std::get_if<double>(&value.content);
  return real != nullptr ? sqlite3_bind_double(statement, index, *real)
                         : sqlite3_bind_null(statement, index);
}

}  // namespace

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }
void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Database::Database(const OpenFile& file) : path_(file.path) {
  sqlite3* connection = nullptr;
  const int status = OpenOnDescriptor(file.descriptor, &connection);
  connection_.reset(connection);
  Check(status);
  Execute("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN");
}

void Database::Execute(const std::string& sql) {
  for (Table* table : tables_) table->Flush();
  Check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::Close() {
  Execute("COMMIT");
  for (Table* table : tables_) {
    table->one_row_.reset();
    table->batch_.reset();
  }
  connection_.reset();
}

Database::Statement Database::Prepare(const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  Check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr));
  return Statement(statement);
}

void Database::Check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const int cause = status == SQLITE_IOERR ? LastFileError() : 0;
  throw Error(fmt::format("cannot write {}: {}", path_,
                          cause != 0 ? std::strerror(cause) : sqlite3_errmsg(connection_.get())));
}

Table::Table(Database& database, std::string_view name, std::string_view columns,
             std::string_view key)
    : database_(database) {
  std::string definitions, filled;
  std::istringstream words{std::string(columns)};
  for (std::string word; words >> word;) {
    const bool is_filled = !word.starts_with('-');
    if (!is_filled) word.erase(0, 1);
    const size_t colon = word.find(':');
    const std::string column = word.substr(0, colon);
    definitions += fmt::format(",\n  {} {}", column,
                               colon == std::string::npos ? "INTEGER" : word.substr(colon + 1));
    if (is_filled) filled += "," + column;
    width_ += is_filled;
  }
  if (!key.empty()) definitions += fmt::format(",\n  PRIMARY KEY ({})", key);
  // A key of one integer is the row id.
  const bool has_row_id = key.find(',') == std::string_view::npos;
  database.Execute(fmt::format("CREATE TABLE {} ({}\n){}", name, definitions.substr(1),
                               has_row_id ? "" : " WITHOUT ROWID"));
  // FAIL spares SQLite the means of undoing half a statement.
  insert_ = fmt::format("INSERT OR FAIL INTO {} ({}) VALUES ", name, filled.substr(1));
  batch_rows_ = kMaxParameters / width_;
  database.tables_.push_back(this);
}

// Rows go in batches, since running a statement costs more than storing a row.
void Table::Add(std::initializer_list<Value> row) {
  if (row.size() != width_) throw std::logic_error("wrong number of values for " + insert_);
  for (const Value& value : row) {
    const auto* text = std::get_if<std::string_view>(&value.content);
    pending_.push_back(text == nullptr ? value : pending_texts_.emplace_back(ValidText(*text)));
  }
  if (pending_.size() < batch_rows_ * width_) return;
  Insert(batch_, pending_.data(), batch_rows_);
  pending_.clear();
  pending_texts_.clear();
}

void Table::Flush() {
  for (size_t i = 0; i < pending_.size(); i += width_) Insert(one_row_, &pending_[i], 1);
  pending_.clear();
  pending_texts_.clear();
}

void Table::Insert(Database::Statement& statement, const Value* values, size_t rows) {
  if (!statement) {
    std::string sql = insert_;
    for (size_t i = 0; i < rows * width_; ++i)
      sql += i == 0 ? "(?" : i % width_ == 0 ? "),(?" : ",?";
    statement = database_.Prepare(sql + ")");
  }
  for (size_t i = 0; i < rows * width_; ++i) {
    database_.Check(Bind(statement.get(), i + 1, values[i]));
  }
  database_.Check(sqlite3_step(statement.get()));
  sqlite3_reset(statement.get());
}

}  // namespace gpuprof::sqlite
