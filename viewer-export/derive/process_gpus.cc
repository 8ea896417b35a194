#include "viewer-export/derive/process_gpus.h"

#include "viewer-export/model/gpu_id.h"
#include "viewer-export/job/job_gpus.h"

namespace gpuprof {

const Gpu& ProcessGpus::Of(uint32_t device) {
  const auto [entry, is_new] = gpus_.try_emplace(device);
  Gpu& gpu = entry->second;
  if (!is_new) return gpu;

  const auto found = trace_->names.device_labels.find(device);
  const Label* described = found != trace_->names.device_labels.end() ? found->second : nullptr;
  const Process& process = trace_->file.process;
  gpu = {GpuId(process, device, described), described != nullptr ? described->uuid : Name(), device,
         device, nullptr};
  if (const JobGpus* job = trace_->file.gpus.get()) {
    gpu.number_in_rank = job->NumberOf(gpu.id, process.rank).value_or(device);
    gpu.number_in_job = job->NumberOf(gpu.id, std::nullopt).value_or(device);
    gpu.shared = job->SharedOf(gpu.id);
  }
  return gpu;
}

void ShowGpuIdsIfNeeded(Table& table) {
  const auto id_column = table.FindColumn(kGpuIdColumn.name);
  if (!id_column) return;
  std::vector<size_t> columns;
  for (const std::string_view name : {"rank", "process", "device"}) {
    if (const auto column = table.FindColumn(name)) columns.push_back(*column);
  }
  std::map<Row, Cell> ids;
  std::map<Cell, Row> numbers;
  for (const Row& row : table.rows) {
    const Cell& id = row[*id_column];
    if (id == Cell()) continue;
    Row own;
    for (const size_t column : columns) own.push_back(row[column]);
    if (ids.try_emplace(own, id).first->second != id ||
        numbers.try_emplace(id, own).first->second != own) {
      table.columns[*id_column].hidden = false;
      return;
    }
  }
}

}  // namespace gpuprof
