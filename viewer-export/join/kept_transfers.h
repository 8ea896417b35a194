#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "viewer-export/model/transfer.h"

namespace gpuprof {

class Observer;

// A transfer of which a flight recorder may have discarded the call. It counts in no total.
struct KeptTransfer {
  Transfer transfer;  // Its label has its call's name.
  uint32_t tid;
  int64_t time;
  uint64_t launch;  // The correlation id of the launch of its graph, if it is in one.
};

// For an Observer that wants those.
class KeptTransferObserver {
 public:
  virtual ~KeptTransferObserver() = default;

  // A thread's latest collective, unless one of the thread's calls in the trace has a later one.
  virtual void OnEarlierCollective(const KeptTransfer& latest) = 0;
  // The last collective of a graph that is launched, or one without a name where a thread's latest
  // turns out to be captured. In any recording, and before all of NCCL's kernels.
  virtual void OnGraphCollective(const KeptTransfer& last) = 0;
  // After all calls: every request that was unfinished at the end, whatever those calls suggest.
  virtual void OnUnfinishedRequests(std::span<const KeptTransfer> requests) = 0;
  // Version 1 has this instead, before all calls: so many such requests were unfinished then.
  virtual void OnEarlierRequests(const KeptTransfer& request, uint64_t unfinished) = 0;
};

// Works them out from one trace's definitions.
class KeptTransfers {
 public:
  explicit KeptTransfers(std::span<Observer* const> observers);

  // Takes REQUEST, LATEST_COLLECTIVE, UNDEFINE, and version 1's TRANSFER_START with a RESULT.
  void Add(const Event& event);
  // Only for a trace that has discarded events; any other has all the calls.
  void Finish();

 private:
  std::vector<KeptTransferObserver*> observers_;
  std::map<uint64_t, KeptTransfer> requests_;     // By key, with the finished ones.
  std::map<uint64_t, KeptTransfer> collectives_;  // By scope.
};

}  // namespace gpuprof
