// Nsight Systems' own .nsys-rep files, which only its `nsys export` can read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuprof::foreign {

inline bool StartsAsReport(std::string_view head) {
  return head.starts_with("NVIDIA Tegra Profiler Report");
}

// Writes it as SQLite to `target`. If that fails, it throws an Error that calls the report `shown`
// and gives the command to run.
void ExportReport(const std::string& path, const std::string& target, const std::string& shown);

// Removes each report whose SQLite export is among the files under the same name.
void DropExportedReports(std::vector<std::string>& files);

}  // namespace gpuprof::foreign
