#include "viewer-export/model/joined_events.h"

namespace gpuprof {

std::string Annotation::RawName() const {
  std::string name(label->name.View());
  if (Has(format::Field::kSeq)) name += ", seq = " + std::to_string(seq);
  if (Has(format::Field::kOpId)) name += ", op_id = " + std::to_string(op_id);
  return name;
}

Name TrackNames::OfThread(Tid tid) const {
  if (const auto alias = thread_aliases.find(tid); alias != thread_aliases.end())
    return alias->second;
  const auto name = threads.find(tid);
  return name != threads.end() ? name->second : Name();
}

}  // namespace gpuprof
