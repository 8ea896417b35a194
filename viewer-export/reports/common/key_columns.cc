#include "viewer-export/reports/common/key_columns.h"

#include <bit>

namespace gpuprof {

Cell PayloadCell(Payload payload) {
  using enum format::PayloadType;
  if (payload.type == kDouble) return std::bit_cast<double>(payload.bits);
  if (payload.type == kSigned) return static_cast<int64_t>(payload.bits);
  return payload.IsKnown() ? Cell(payload.bits) : Cell();
}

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
  if (options_.by_range) columns.push_back(Column{"range", Unit::kText}.HiddenIfBlank());
  if (options_.by_category) columns.push_back(Column{"category", Unit::kText}.HiddenIfBlank());
  if (options_.by_payload) columns.push_back(Column{"payload", Unit::kNumber}.HiddenIfBlank());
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
  if (options_.by_range) row.push_back(TextCell(key.range.name));
  if (options_.by_category) row.push_back(TextCell(key.range.category));
  if (options_.by_payload) row.push_back(PayloadCell(key.range.payload));
  row.insert(row.end(), key.own.begin(), key.own.begin() + own_.size());
  if (options_.by_shape) row.push_back(TextCell(key.shape));
  if (options_.by_site) row.push_back(TextCell(key.site));
  if (options_.by_launch_site) row.push_back(TextCell(key.launch_site));
  if (options_.stack_depth != 0) row.push_back(TextCell(key.stack));
}

}  // namespace gpuprof
