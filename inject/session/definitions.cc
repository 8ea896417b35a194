#include "inject/session/definitions.h"

#include "inject/session/threads.h"

namespace gpuprof {

uint64_t NewScope() {
  static constinit std::atomic<uint64_t> next{uint64_t{1} << 62};
  return next++;
}

void DefineIfCollective(const PendingEvent& start, format::TransferType type) {
  using enum format::TransferType;
  if ((type != kCollective && type != kSynchronising) || EventChannel() == nullptr) return;
  PendingEvent event = start;
  event.kind = Kind::kLatestCollective;
  DefineByKey(event, 0, this_thread.slot->scope);
  Record(event);
}

}  // namespace gpuprof
