#pragma once

#include <optional>
#include <vector>

#include "viewer-export/derive/facts.h"
#include "viewer-export/symbols/communication_kernels.h"

namespace gpuprof {

// IsCommunicationKernel with the user's patterns, worked out once for each kernel of a trace.
class CommunicationKernels final : public TraceFact {
 public:
  explicit CommunicationKernels(Facts& facts) : more_(facts.Need({}).reading.comm_kernels) {}

  bool Has(const Operation& operation) {
    if (operation.kind != format::Kind::kKernel) return false;
    const Label& label = *operation.label;
    if (label.index >= answers_.size()) answers_.resize(label.index + 1);
    std::optional<bool>& answer = answers_[label.index];
    if (!answer) answer = IsCommunicationKernel(label, more_);
    return *answer;
  }

  void ForgetTrace() override { answers_ = {}; }

 private:
  const KernelPatterns& more_;
  std::vector<std::optional<bool>> answers_;  // By the label's index.
};

}  // namespace gpuprof
