#pragma once

#include <vector>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

Cell PayloadCell(Payload payload);

// The columns that show a RowKey: those of --by, around a report's own.
class KeyColumns {
 public:
  KeyColumns(const RowOptions& options, std::vector<Column> own)
      : options_(options), own_(std::move(own)) {}

  std::vector<Column> Columns() const;
  void AppendTo(Row& row, const RowKey& key) const;

 private:
  RowOptions options_;
  std::vector<Column> own_;
};

}  // namespace gpuprof
