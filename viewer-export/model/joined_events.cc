#include "viewer-export/model/joined_events.h"

#include <fmt/core.h>

#include <bit>

namespace gpuprof {

std::string Payload::Text() const {
  if (type == format::PayloadType::kDouble) return fmt::format("{}", std::bit_cast<double>(bits));
  return type == format::PayloadType::kSigned ? std::to_string(static_cast<int64_t>(bits))
                                              : std::to_string(bits);
}

Name CategoryOf(const Label& label) {
  const bool is_bare = label.category != 0 && label.category_name.Empty();
  return is_bare ? Name(std::to_string(label.category)) : label.category_name;
}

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
