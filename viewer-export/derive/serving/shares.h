// Splits the time of requests, each moment once: into their own work, and waits behind others'.
#pragma once

#include <functional>

#include "viewer-export/derive/serving/owners.h"

namespace gpuprof::serving {

enum class Part : uint8_t { kWork, kGpu, kQueue, kEventLoop, kLock, kGil, kAwait };
inline constexpr size_t kParts = 7;

struct Share {
  Part part;
  DoingId doing;                  // At the end of the chain of waits.
  DoingId waiter = kAwaiting;     // Where the request waited for that, if a thread did.
  RequestNumber owner = kNobody;  // Of that work, if it is another request.
  Payload owners_payload{};

  auto operator<=>(const Share&) const = default;
};
using Shares = std::map<Share, int64_t>;

struct Span : Requests::Instance {
  bool is_request;
};

// `spans` are the requests, and those that may be parts of them. Visits the `wanted` requests as
// they end. Their shares add up to their durations.
void ShareOut(const Sorter<Span>& spans, const std::unordered_set<Tid>& homes, const Stints& stints,
              const std::function<bool(const Owners::Open&)>& wanted,
              const std::function<void(const Owners::Open&, const Shares&)>& visit);

}  // namespace gpuprof::serving
