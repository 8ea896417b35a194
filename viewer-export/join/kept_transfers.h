#pragma once

#include <cstdint>
#include <map>

#include "viewer-export/join/observer.h"

namespace gpuprof {

// Works out the KeptTransfers of one trace from its definitions.
class KeptTransfers {
 public:
  // A trace that has discarded nothing has all the calls, and needs only those in graphs.
  KeptTransfers(bool has_discarded, EventHandler& output)
      : has_discarded_(has_discarded), output_(output) {}

  // Takes REQUEST, LATEST_COLLECTIVE, UNDEFINE, and version 1's TRANSFER_START with a RESULT.
  void Add(const Event& event);
  void Finish();

 private:
  bool has_discarded_;
  EventHandler& output_;
  std::map<uint64_t, KeptTransfer> requests_;     // By key, with the finished ones.
  std::map<uint64_t, KeptTransfer> collectives_;  // By scope.
};

}  // namespace gpuprof
