#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace gpuprof::foreign {

// The columns of Nsight's tables vary, so one that is absent reads as NULL. Their names must be
// literals, which are remembered by their addresses.
class TableRow {
 public:
  explicit TableRow(sqlite3_stmt* statement) : statement_(statement) {}

  std::optional<int64_t> Find(const char* column) const;
  int64_t operator[](const char* column) const { return Find(column).value_or(0); }
  std::optional<double> Real(const char* column) const;
  std::string_view Bytes(const char* column) const;  // Of text or a blob, until the next row.

 private:
  int IndexOf(const char* column) const;  // -1 if it is absent or NULL.

  sqlite3_stmt* statement_;
  mutable std::vector<std::pair<const char*, int>> indexes_;
};

// A SQLite file, which is never written to and gets no file beside it.
class Tables {
 public:
  // `shown` names it in messages. Throws Error.
  Tables(const std::string& path, const std::string& shown);

  const std::set<std::string, std::less<>>& Names() const { return names_; }
  bool Has(std::string_view table) const { return names_.contains(table); }
  bool HasRows(std::string_view table);
  // Visits nothing if the table is absent, and what comes before any damage. `clause` is SQL.
  void ForEach(std::string_view table, const std::function<void(const TableRow&)>& visit,
               std::string_view clause = "");

  // A line for the user if any table could not be read to its end, or "".
  std::string Damage() const;

 private:
  std::string shown_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  std::set<std::string, std::less<>> names_, damaged_;
  std::string first_error_;
};

}  // namespace gpuprof::foreign
