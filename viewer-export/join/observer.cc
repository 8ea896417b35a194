#include "viewer-export/join/observer.h"

#include "viewer-export/input/gprof/survey.h"

namespace gpuprof {

std::string Annotation::RawName() const {
  std::string name(label->name.View());
  if (Has(format::Field::kSeq)) name += ", seq = " + std::to_string(seq);
  if (Has(format::Field::kOpId)) name += ", op_id = " + std::to_string(op_id);
  return name;
}

bool TraceContext::HasGpuWork() const {
  if (!has_gpu_work) has_gpu_work = HoldsEvents(file, format::IsGpuOperation);
  return *has_gpu_work;
}

bool TraceContext::HasTransfers() const {
  if (!has_transfers) has_transfers = HoldsTransfers(file);
  return *has_transfers;
}

}  // namespace gpuprof
