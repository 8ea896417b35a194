#include "viewer-export/reports/common/key_columns.h"

namespace gpuprof {

std::vector<Column> KeyColumns::Columns() const {
  // By RowKey::Number.
  constexpr Column kNumberColumns[] = {kRankColumn,
                                       kProcessColumn,
                                       Column{"thread", Unit::kNumber}.HiddenIfBlank(),
                                       kDeviceColumn,
                                       Column{"stream", Unit::kNumber}.HiddenIfBlank(),
                                       Column{"size", Unit::kBytes}.HiddenIfBlank(),
                                       {"peer", Unit::kNumber}};
  std::vector<Column> columns;
  if (options_.by_step) columns.push_back({"step", Unit::kNumber});
  const auto has_number = options_.Numbers();
  for (size_t i = 0; i < has_number.size(); ++i) {
    if (has_number[i]) columns.push_back(kNumberColumns[i]);
  }
  if (options_.by_device) columns.insert(columns.end(), {kUuidColumn, kGpuIdColumn});
  if (options_.by_communicator) {
    columns.push_back(Column{"communicator", Unit::kText}.HiddenIfBlank());
  }
  if (options_.by_module) columns.push_back(Column{"module", Unit::kText}.HiddenIfBlank());
  columns.insert(columns.end(), own_.begin(), own_.end());
  if (options_.by_shape) columns.push_back(Column{"shape", Unit::kText}.HiddenIfBlank());
  if (options_.by_site) columns.push_back(Column{"site", Unit::kSite}.HiddenIfBlank());
  if (options_.by_launch_site)
    columns.push_back(Column{"launch_site", Unit::kCode}.HiddenIfBlank());
  if (options_.stack_depth != 0) columns.push_back(Column{"stack", Unit::kCode}.HiddenIfBlank());
  return columns;
}

void KeyColumns::AppendTo(Row& row, const RowKey& key) const {
  if (options_.by_step) row.push_back(key.step == RowKey::kNone ? Cell() : key.step);
  const auto has_number = options_.Numbers();
  for (size_t i = 0; i < has_number.size(); ++i) {
    if (has_number[i]) row.push_back(key.numbers[i] == RowKey::kNone ? Cell() : key.numbers[i]);
  }
  if (options_.by_device) row.insert(row.end(), {TextCell(key.uuid), TextCell(key.gpu_id)});
  if (options_.by_communicator) row.push_back(TextCell(key.communicator));
  if (options_.by_module) row.push_back(TextCell(key.module));
  row.insert(row.end(), key.own.begin(), key.own.begin() + own_.size());
  if (options_.by_shape) row.push_back(TextCell(key.shape));
  if (options_.by_site) row.push_back(TextCell(key.site));
  if (options_.by_launch_site) row.push_back(TextCell(key.launch_site));
  if (options_.stack_depth != 0) row.push_back(TextCell(key.stack));
}

}  // namespace gpuprof
