#include "viewer-export/derive/sites.h"

namespace gpuprof {
namespace {

bool IsBindingOfMpi(std::string_view module) {
  return module.starts_with("libmpi_") || module.starts_with("libmpifort") ||
         module.starts_with("libmpichfort");
}

}  // namespace

Name Sites::ModuleOf(const StackFrame& frame) const {
  const Module* module = stacks_->ModuleOf(frame);
  return module != nullptr ? Name(module->FileName()) : Name();
}

const Place& Sites::Of(const Subject& subject) {
  const Origin* origin = subject.operation != nullptr ? subject.operation->origin : nullptr;
  if (origin != nullptr) return Of(origin->label, origin->stack);
  if (subject.call != nullptr) return Of(subject.call->label, subject.call->stack);
  if (subject.sampled_stack) return Of(nullptr, *subject.sampled_stack);
  return subject.operation != nullptr ? no_launch_ : nowhere_;
}

const Place& Sites::Of(const Label* call, StackId stack) {
  const uint64_t label = call != nullptr ? uint64_t{call->index} + 1 : 0;
  return places_.Get(label << 32 | Raw(stack), [&] { return Describe(call, stack); });
}

Place Sites::Describe(const Label* call, StackId stack) const {
  const Stack frames = call != nullptr ? stacks_->OfCall(stack, *call) : stacks_->OfSample(stack);
  const size_t own_frames = call != nullptr ? 1 : 0;  // A call is not its own site.
  Place place{SiteOf(frames, own_frames)};
  place.callers = CallersOf(frames, place.site);
  place.callee = CalleeOf(frames);
  if (stack_depth_ != 0) place.stack = UserFrames(frames, stack_depth_, own_frames);
  for (size_t i = frames.size() - own_frames; i-- > 0;) {
    place.module = ModuleOf(frames[i]);
    // MPI's bindings for Fortran only pass the call on.
    if (call == nullptr || !IsBindingOfMpi(place.module.View())) break;
  }
  return place;
}

}  // namespace gpuprof
