#include "viewer-export/derive/stack_weights.h"

#include "viewer-export/derive/step_times.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {

SampleWeights::SampleWeights(Facts& facts, bool by_thread, bool by_step)
    : by_thread_(by_thread), steps_(by_step ? &facts.Get<StepTimes>() : nullptr) {}

void SampleWeights::OnSample(const Sample& sample) {
  const Tid tid = by_thread_ ? sample.tid : Tid{};
  const uint64_t step = steps_ != nullptr ? steps_->At(sample.time) : StepTimes::kNoStep;
  if (sample.HasStack()) sums_.Add({tid, sample.stack, false, step}, Weight::Of(sample.sampled));
  if (sample.unsampled != 0) {
    sums_.Add({tid, StackId::kNone, true, step}, {.time = static_cast<uint64_t>(sample.unsampled)});
  }
}

void SampleWeights::ForEach(const std::function<void(const SampledStack&)>& visit) const {
  const Stack unsampled{Placeholder(kUnsampledFrame)};
  sums_.ForEach([&](const Key& key, const Weight& weight) {
    std::optional<RunTime> start;
    if (key.step != StepTimes::kNoStep) {
      start = steps_->OfRank().spans.on_host[key.step - steps_->OfRank().first].start;
    }
    if (key.is_unsampled) return visit({key.tid, std::nullopt, unsampled, weight, start});
    visit({key.tid, key.stack, stacks_->OfSample(key.stack), weight, start});
  });
}

void LaunchWeights::OnOperation(const Operation& operation, const Call* launch) {
  const Caller caller = Caller::Of(operation, launch);
  sums_.Add({{caller.stack, caller.label}, operation.label, operation.kind},
            Weight::Of(operation.end - operation.start));
}

// The sums of one caller come together, so its stack is expanded once.
void LaunchWeights::ForEach(const std::function<void(const LaunchStack&)>& visit) const {
  OperationNames names;
  std::optional<CallKey> expanded;
  Stack frames;
  Site site;
  sums_.ForEach([&](const Key& key, const Weight& weight) {
    if (std::exchange(expanded, key.caller) != key.caller) {
      const auto [stack, call] = key.caller;
      frames = call == nullptr ? Stack{Placeholder(kNoLaunchFrame)} : stacks_->OfCall(stack, *call);
      site = SiteOf(frames, 1);
      frames.emplace_back();
    }
    frames.back().function = names.Of({.label = key.operation, .kind = key.kind});
    visit({frames, *key.operation, site, weight});
  });
}

void CommunicationWeights::ForEach(const std::function<void(const Stack&, uint64_t)>& visit) const {
  sums_.ForEach([&](const CallKey& call, const Weight& weight) {
    visit(stacks_->OfCall(call.stack, *call.label), weight.time);
  });
}

void WallWeights::End() {
  states_.ForEach([&](const ThreadMoment& moment) {
    sums_.Add({{moment.stack, moment.call}, moment.state, moment.is_unsampled, moment.is_parked},
              {.time = static_cast<uint64_t>(moment.Duration())});
  });
  sums_.Sort();
}

void WallWeights::ForEach(const std::function<void(const WallStack&)>& visit) const {
  sums_.ForEach([&](const Key& key, const Weight& weight) {
    const auto [stack, call] = key.place;
    Stack frames =
        states_.FramesOf({.stack = stack, .call = call, .is_unsampled = key.is_unsampled});
    const Site site = SiteOf(frames, call != nullptr ? 1 : 0);
    if (call != nullptr && call->api == format::Api::kBlocked) frames.pop_back();
    frames.push_back({{Name(StateName(key.state))}});
    visit({frames, site, weight.time, key.is_parked});
  });
}

}  // namespace gpuprof
