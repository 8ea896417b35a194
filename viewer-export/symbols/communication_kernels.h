// Which kernels move data between GPUs, and wait for them, rather than compute.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/model/label.h"

namespace gpuprof {

// Those of --comm-kernels: extended regular expressions. Any thread may use them.
class KernelPatterns {
 public:
  KernelPatterns() = default;
  // Throws Error for one that is not valid.
  explicit KernelPatterns(std::span<const std::string> patterns);

  bool AnyIsFoundIn(const std::string& name) const;

 private:
  std::vector<std::function<bool(const std::string&)>> searches_;
};

// Those of NCCL and RCCL, the collectives that serving stacks bring themselves, and those that
// `more` finds. It is slow: the fact CommunicationKernels remembers its answers.
bool IsCommunicationKernel(const Label& kernel, const KernelPatterns& more);

}  // namespace gpuprof
