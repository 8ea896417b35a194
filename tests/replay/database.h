// Reads a SQLite database whose tables and columns vary with the version that wrote it.
#pragma once

#include <sqlite3.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace gpuprof::replay {

// A column that the table lacks reads as null.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement);

  std::optional<int64_t> Find(std::string_view column) const;
  std::optional<double> FindReal(std::string_view column) const;
  std::optional<std::string> FindText(std::string_view column) const;
  int64_t operator[](std::string_view column) const { return Find(column).value_or(0); }

 private:
  std::optional<int> IndexIfNotNull(std::string_view column) const;

  sqlite3_stmt* statement_;
  std::map<std::string, int, std::less<>> columns_;
};

// Its functions throw std::runtime_error if the database is damaged.
class Database {
 public:
  // `content` must outlive the database.
  explicit Database(std::string& content);

  // Returns false if there is no such table.
  bool ForEachRow(const std::string& table, const std::function<void(const Row&)>& visit) const;

 private:
  void Check(bool succeeded) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, sqlite3_close};
};

}  // namespace gpuprof::replay
