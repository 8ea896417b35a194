// What was recorded along a thread, as its lane is made from it.
#pragma once

#include <tuple>

#include "viewer-export/derive/graph/node.h"
#include "viewer-export/model/label.h"

namespace gpuprof {

struct ThreadSpan {
  // In the order in which those of one time are taken.
  enum class Kind : uint8_t {
    kAwait,
    kAwaitRank,
    kAwaitThread,
    kLaunch,  // It posts, and its operation is told in which ranges it was made.
    kPost,
    kPostAnew,
    kRange,
    kOperator,
    kLateRank,  // The part of a call until the rank that it waited for came.
    kUnmatchedCall,
    kRetryLoop,  // It has the cost of its first try.
    kWaitingCall,
    kSpin,  // Queries of the GPU with nothing between them.
    kCall,
  };

  CommonTime start, end;
  Tid tid;
  Kind kind;
  Cost::Form form = Cost::Form::kPlain;
  const Label* label = nullptr;
  StackId stack{};
  Edge edge{};
  uint64_t order = 0;  // Of a range; the number of a launch's operation; a transfer's bytes.

  bool AwaitsRanks() const {
    return (kind == Kind::kWaitingCall || kind == Kind::kUnmatchedCall) &&
           label->api == format::Api::kMpi;
  }

  [[gnu::always_inline]] bool operator<(const ThreadSpan& other) const {
    if (tid != other.tid) return tid < other.tid;
    if (start != other.start) return start < other.start;
    return std::tie(kind, other.end, order) < std::tie(other.kind, end, other.order);
  }
};

}  // namespace gpuprof
