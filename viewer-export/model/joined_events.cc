#include "viewer-export/model/joined_events.h"

namespace gpuprof {

std::string Annotation::RawName() const {
  std::string name(label->name.View());
  if (Has(format::Field::kSeq)) name += ", seq = " + std::to_string(seq);
  if (Has(format::Field::kOpId)) name += ", op_id = " + std::to_string(op_id);
  return name;
}

}  // namespace gpuprof
