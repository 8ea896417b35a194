// Fills a new SQLite file as fast as the library allows. Any failure throws Error.
#pragma once

#include <concepts>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "viewer-export/base/output.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpuprof::sqlite {

// One cell, NULL by default. Text is borrowed, may be any bytes, and is stored as valid UTF-8.
struct Value {
  Value() = default;
  // SQLite has no unsigned type, so a number from 2^63 keeps its bits and reads as negative.
  Value(std::integral auto number) : content(static_cast<int64_t>(number)) {}
  Value(StrongType auto id) : Value(Raw(id)) {}
  Value(double number) : content(number) {}
  Value(std::string_view text) : content(text) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  template <typename T>
  Value(const std::optional<T>& value) : Value(value ? Value(*value) : Value()) {}

  std::variant<std::monostate, int64_t, double, std::string_view> content;
};

// NULL unless the value is known.
inline Value If(bool is_known, Value value) { return is_known ? value : Value(); }

class Table;

// One transaction without a journal: until Close returns, the file is good for nothing.
class Database {
 public:
  // The file must be empty, and stay open.
  explicit Database(const OpenFile& file);

  // Sees every row that has been added.
  void Execute(const std::string& sql);
  void Close();

 private:
  friend class Table;
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Closer>;

  Statement Prepare(const std::string& sql);
  void Check(int status) const;

  std::string path_;
  std::unique_ptr<sqlite3, Closer> connection_;
  std::vector<Table*> tables_;
};

// Must live until its database is closed.
class Table {
 public:
  // `columns` are separated by spaces, and are integers unless a type follows, as in "text:TEXT".
  // One that starts with '-' is always NULL. With a `key`, rows are stored in its order.
  Table(Database& database, std::string_view name, std::string_view columns,
        std::string_view key = {});
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  // A value for each column that is not always NULL.
  void Add(std::initializer_list<Value> row);

 private:
  friend class Database;

  void Flush();
  void Insert(Database::Statement& statement, const Value* values, size_t rows);

  Database& database_;
  std::string insert_;  // Up to its values.
  size_t width_ = 0;
  size_t batch_rows_;
  std::vector<Value> pending_;
  std::deque<std::string> pending_texts_;
  Database::Statement one_row_, batch_;
};

}  // namespace gpuprof::sqlite
