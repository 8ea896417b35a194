#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/findings.h"

namespace gpuprof::advice {

Findings FindRecompilations(const Recompilations& recompilations, uint64_t floor) {
  Findings findings;
  for (const auto& [site, late] : recompilations.Sites()) {
    if (late.time < floor) continue;
    findings.push_back({"recompilation", site, late.time, late.time,
                        fmt::format("After its warm-up, this line spent {} compiling again{}{}. {}",
                                    ReadableTime(late.time), late.library.Empty() ? "" : " in ",
                                    late.library.View(), kRecompilationRemedy)});
  }
  return findings;
}

}  // namespace gpuprof::advice
