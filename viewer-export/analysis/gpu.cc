#include "viewer-export/analysis/report.h"

namespace gpuprof {

std::unique_ptr<Report> MakeGpuReport(const ReportOptions&) {
  struct Unwritten : Report {
    void Merge(Report&) override {}
    Table Finish() override { return {}; }
  };
  return std::make_unique<Unwritten>();
}

}  // namespace gpuprof
