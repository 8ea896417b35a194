#pragma once

#include "viewer-export/base/memo.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/symbols/communication_kernels.h"

namespace gpuprof {

// IsCommunicationKernel with the user's patterns, worked out once for each kernel of a trace.
class CommunicationKernels final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  explicit CommunicationKernels(Facts& facts) : more_(facts.Need({}).reading.comm_kernels) {}

  bool Has(const Operation& operation) {
    if (operation.kind != format::Kind::kKernel) return false;
    const Label& label = *operation.label;
    return answers_.Get(label.index, [&] { return IsCommunicationKernel(label, more_); });
  }

  void ForgetTrace() override { answers_.Clear(); }

 private:
  const KernelPatterns& more_;
  Memo<bool> answers_;  // By the label's index.
};

}  // namespace gpuprof
