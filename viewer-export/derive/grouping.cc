#include "viewer-export/derive/grouping.h"

#include "viewer-export/derive/range_index.h"
#include "viewer-export/derive/step_times.h"

namespace gpuprof {

size_t RowKey::Hash::operator()(const RowKey& key) const {
  // In pairs, so that few multiplications wait for each other.
  const auto mix = [](uint64_t a, uint64_t b) { return a * 1'000'003 + b; };
  const auto& [rank, process, thread, device, stream, size, peer] = key.numbers;
  return mix(key.own[0].Id(), key.own[1].Id()) * 0x9E3779B97F4A7C15 +
         mix(key.site.Id(), key.stack.Id()) * 0xBF58476D1CE4E5B9 +
         mix(rank + 65'537 * key.step, process) * 0x94D049BB133111EB +
         mix(thread, device + key.gpu_id.Id()) * 0xD6E8FEB86659FD93 +
         mix(peer, key.communicator.Id() + key.module.Id()) * 0xE7037ED1A0B428DB +
         mix(stream, size) * 0xA0761D6478BD642F + mix(key.launch_site.Id(), key.shape.Id()) +
         mix(key.range.payload.bits, key.range.name.Id() + key.range.category.Id()) *
             0x8EBC6AF09C88C6E3;
}

Grouping::Grouping(Facts& facts, const RowOptions& options)
    : options_(options),
      splits_processes_(options != RowOptions{.by_rank = options.by_rank,
                                              .by_process = options.by_process,
                                              .raw_names = options.raw_names,
                                              .are_named = options.are_named}),
      sites_(facts.Get<Sites>(options.stack_depth)),
      gpus_(options.by_device ? &facts.Get<GpuIds>() : nullptr),
      steps_(options.by_step ? &facts.Get<StepTimes>() : nullptr),
      ranges_(options != options.WithoutRanges() ? &facts.Get<RangeIndex>() : nullptr) {}

RangeKey Grouping::Chosen(const RangeKey& key) const {
  return {options_.by_range ? key.name : Name(), options_.by_category ? key.category : Name(),
          options_.by_payload ? key.payload : Payload()};
}

RangeKey Grouping::FindRange(Tid tid, Task task, RunTime time) const {
  return Chosen(ranges_->At(tid, task, time));
}

RangeKey Grouping::RangeOf(const Subject& subject) const {
  if (const Annotation* own = subject.annotation) {
    return Chosen({Name(), CategoryOf(*own->label), own->TypedPayload()});
  }
  if (subject.task && subject.tid && subject.time) {
    return RangeAt(*subject.tid, *subject.task, *subject.time);
  }
  const Call* call = subject.time ? nullptr : subject.call;
  return call != nullptr ? RangeAt(call->tid, call->task, call->Start()) : RangeKey();
}

uint64_t Grouping::FindStep(RunTime time) const {
  static_assert(StepTimes::kNoStep == RowKey::kNone);
  return steps_->At(time);
}

RowKey Grouping::KeyOf(OwnKey own, const Subject& subject) {
  using enum RowKey::Number;
  const Operation* operation = subject.operation;
  const Label* label = operation != nullptr      ? operation->label
                       : subject.call != nullptr ? subject.call->label
                                                 : nullptr;
  RowKey key{.own = own};
  key.numbers.fill(RowKey::kNone);
  if (options_.by_rank) key.numbers[kRank] = Raw(process_->rank);
  if (options_.by_process) key.numbers[kProcess] = Raw(process_->pid);
  if (options_.by_thread && subject.tid) key.numbers[kThread] = Raw(*subject.tid);
  if (options_.by_stream && label != nullptr && label->stream) {
    key.numbers[kStream] = Raw(*label->stream);
  }
  if (options_.by_size) {
    const bool is_transfer = operation != nullptr && operation->kind != format::Kind::kKernel;
    key.numbers[kSize] = is_transfer ? operation->bytes : subject.size.value_or(RowKey::kNone);
  }
  if (options_.by_peer && subject.peer) key.numbers[kPeer] = Raw(*subject.peer);
  if (options_.by_communicator && subject.communicator != CommunicatorId::kUnknown) {
    key.communicator = Name(CommunicatorName(subject.communicator));
  }
  if (options_.by_module) key.module = subject.module ? *subject.module : sites_.Of(subject).module;
  const auto device = operation != nullptr ? label->device : subject.device;
  if (gpus_ != nullptr && device) {
    const Gpu& gpu = gpus_->Of(*device);
    key.numbers[kDevice] = Raw(options_.by_process ? *device
                               : options_.by_rank  ? gpu.number_in_rank
                                                   : gpu.number_in_job);
    key.gpu_id = gpu.id;
    key.uuid = gpu.uuid;
  }
  if (steps_ != nullptr && (subject.time || label != nullptr)) {
    key.step = steps_->At(subject.time              ? *subject.time
                          : subject.call != nullptr ? subject.call->Start()
                                                    : operation->start);
  }
  if (ranges_ != nullptr) key.range = RangeOf(subject);
  if (options_.by_shape) key.shape = subject.shape;
  if (options_.by_site) key.site = SiteOf(subject);
  if (options_.by_launch_site && subject.launch_stack) {
    key.launch_site = sites_.Of(label, *subject.launch_stack).site.text;
  } else if (options_.by_launch_site && operation != nullptr) {
    key.launch_site = sites_.OfLaunch(subject.call).site.text;
  }
  if (options_.stack_depth != 0) key.stack = sites_.Of(subject).stack;
  return key;
}

}  // namespace gpuprof
