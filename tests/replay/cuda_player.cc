#include "tests/replay/cuda_player.h"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <stdexcept>

#include "tests/replay/clock.h"

namespace gpuprof::replay {
namespace {

using standin::Api;
using standin::Domain;

constexpr uint32_t kMostCallbacks = 1024;

// "cudaFree_v3020" is the callback of the function cudaFree, but cuMemFree_v2 is a function.
std::string FunctionName(std::string name) {
  const size_t suffix = name.rfind("_v");
  if (suffix != std::string::npos && name.size() - suffix >= 6 &&
      name.find_first_not_of("0123456789", suffix + 2) == std::string::npos) {
    name.resize(suffix);
  }
  return name;
}

bool LaunchesKernel(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return has("Launch") && !has("Graph") && !has("HostFunc");
}

}  // namespace

CudaPlayer::CudaPlayer(const Process& process, const Plan& plan,
                       std::map<uint32_t, standin::DeviceInfo> devices)
    : process_(process), plan_(plan), open_call_(plan.thread_count) {
  if (process.calls.empty() && process.operations.empty()) return;
  std::map<uint32_t, uint32_t> context_devices;
  for (const Operation& operation : process.operations) {
    context_devices.try_emplace(operation.context, operation.device);
  }
  if (context_devices.empty()) context_devices[1] = 0;
  for (const auto& [context, device] : context_devices) {
    devices.try_emplace(device, standin::DeviceInfo{device, "Unnamed recorded GPU", 0, 0, 0, 0});
  }
  std::vector<standin::DeviceInfo> list;
  list.reserve(devices.size());
  for (const auto& [id, device] : devices) list.push_back(device);
  standin::DeclareDevices(list);
  if (const CUresult error = cuInit(0)) {
    throw std::runtime_error("the stand-in driver gave error " + std::to_string(error));
  }
  for (const auto& [id, device] : context_devices)
    contexts_[id] = standin::DeclareContext(id, device);
  current_context_.assign(plan.thread_count, contexts_.begin()->second);
  LearnCallbacks();
}

void CudaPlayer::LearnCallbacks() {
  standin::Observer* cupti = standin::AttachedObserver();
  if (cupti == nullptr) return;
  for (const Domain domain : {Domain::kDriver, Domain::kRuntime}) {
    for (uint32_t id = 1; id < kMostCallbacks; ++id) {
      const char* name = cupti->CallbackName(domain, id);
      if (name == nullptr || !cupti->IsSubscribedTo(domain, id)) continue;
      callbacks_[name] = callbacks_[FunctionName(name)] = {domain, id};
    }
  }
}

// A call that has no callback, or whose callback is off, borrows that of a harmless query.
Api CudaPlayer::Identify(const ApiCall& call) {
  if (const auto known = identities_.find(call.name); known != identities_.end()) {
    return known->second;
  }
  const std::string function = FunctionName(call.name);
  Api api = call.domain == Domain::kDriver
                ? Api{Domain::kDriver, CUPTI_DRIVER_TRACE_CBID_cuDeviceGetName}
                : Api{Domain::kRuntime, CUPTI_RUNTIME_TRACE_CBID_cudaGetChannelDesc_v3020};
  for (const std::string& name : {function, std::string(call.name)}) {
    if (callbacks_.contains(name)) api = callbacks_[name];
  }
  api.name = Intern(function);
  return identities_[call.name] = api;
}

void CudaPlayer::Enter(size_t index) {
  const ApiCall& recorded = process_.calls[index];
  const char* kernel = "(kernel not recorded)";
  for (const size_t launched : plan_.launched[index]) {
    const Operation& operation = process_.operations[launched];
    current_context_[recorded.thread] = contexts_.at(operation.context);
    if (operation.kind == Operation::Kind::kKernel) kernel = operation.name;
  }
  standin::Call& call = open_call_[recorded.thread];
  call = {.api = Identify(recorded),
          .kernel = LaunchesKernel(recorded.name) ? kernel : nullptr,
          .recorded = true,
          .correlation = recorded.correlation,
          .context = current_context_[recorded.thread],
          .result = recorded.result};
  standin::BeginCall(call);
  for (const size_t launched : plan_.launched[index]) Publish(launched);
}

void CudaPlayer::Exit(size_t index) { standin::EndCall(open_call_[process_.calls[index].thread]); }

void CudaPlayer::Publish(size_t index) {
  Operation operation = process_.operations[index];
  operation.start = ToMonotonic(operation.start);
  operation.end = ToMonotonic(operation.end);
  standin::Publish(operation);
}

}  // namespace gpuprof::replay
