#include "viewer-export/model/trace.h"

namespace gpuprof {
namespace {

// An ending that this version does not know counts as unclean.
format::Ending KnownEnding(std::optional<format::Ending> ending) {
  return ending && *ending <= format::Ending::kSnapshot ? *ending : format::Ending::kUnclean;
}

}  // namespace

bool TraceInfo::IsUnfinished() const { return KnownEnding(ending) == format::Ending::kUnclean; }

std::string_view TraceInfo::Ended() const {
  constexpr std::string_view kWords[] = {"unclean", "exit", "exec", "timer", "limit", "snapshot"};
  return running ? "running" : kWords[Raw(KnownEnding(ending))];
}

uint64_t BytesOf(Traces traces) {
  uint64_t bytes = 0;
  for (const Trace& trace : traces) bytes += trace.bytes;
  return bytes;
}

}  // namespace gpuprof
