// Makes a recorded process's CUDA calls and GPU operations happen on the stand-ins.
#pragma once

#include <string>
#include <unordered_map>

#include "tests/replay/plan.h"

namespace gpuprof::replay {

// One thread at a time may use it.
class CudaPlayer {
 public:
  // Starts the driver, unless the process recorded no use of CUDA.
  CudaPlayer(const Process& process, const Plan& plan,
             std::map<uint32_t, standin::DeviceInfo> devices);

  void Enter(size_t call);
  void Exit(size_t call);
  void Publish(size_t operation);

 private:
  void LearnCallbacks();
  standin::Api Identify(const ApiCall& call);

  const Process& process_;
  const Plan& plan_;
  std::unordered_map<std::string, standin::Api> callbacks_;
  std::unordered_map<const char*, standin::Api> identities_;
  std::map<uint32_t, CUcontext> contexts_;
  std::vector<CUcontext> current_context_;  // By thread, as are the calls.
  std::vector<standin::Call> open_call_;
};

}  // namespace gpuprof::replay
