#include "viewer-export/derive/sites.h"

namespace gpuprof {

const Place& Sites::Of(const Subject& subject) {
  const Origin* origin = subject.operation != nullptr ? subject.operation->origin : nullptr;
  if (origin != nullptr) return Of(origin->label, origin->stack);
  if (subject.call != nullptr) return Of(subject.call->label, subject.call->stack);
  if (subject.sampled_stack) return Of(nullptr, *subject.sampled_stack);
  return subject.operation != nullptr ? no_launch_ : nowhere_;
}

const Place& Sites::Of(const Label* call, StackId stack) {
  const uint64_t label = call != nullptr ? uint64_t{call->index} + 1 : 0;
  const uint64_t key = label << 32 | Raw(stack);
  auto& [recent_key, recent] = recent_[(label * 17 + Raw(stack)) % recent_.size()];
  if (recent != nullptr && recent_key == key) return *recent;
  const auto [found, is_new] = places_.try_emplace(key);
  if (is_new) {
    const Stack frames = call != nullptr ? stacks_->OfCall(stack, *call) : stacks_->OfSample(stack);
    const size_t own_frames = call != nullptr ? 1 : 0;  // A call is not its own site.
    found->second.site = SiteOf(frames, own_frames);
    if (stack_depth_ != 0) found->second.stack = UserFrames(frames, stack_depth_, own_frames);
  }
  recent_key = key;
  return *(recent = &found->second);
}

void Sites::ForgetTrace() {
  places_ = decltype(places_)();
  recent_ = {};
}

}  // namespace gpuprof
