#include "inject/session/session.h"

#include "inject/session/gate.h"

namespace gpuprof {
namespace {

constinit const Plan* the_plan = nullptr;
constinit Sources enabled_sources;
constinit std::atomic<Recorder*> the_recorder{nullptr};

}  // namespace

const Plan& ThePlan() { return *the_plan; }
bool IsEnabled(Source source) { return enabled_sources.Has(source); }
Recorder* TheRecorder() { return gate.pid != 0 ? the_recorder.load() : nullptr; }

void SetPlan(const Plan& plan, Sources enabled) {
  the_plan = &plan;
  enabled_sources = enabled;
}

void SetRecorder(Recorder* recorder) { the_recorder = recorder; }

}  // namespace gpuprof
