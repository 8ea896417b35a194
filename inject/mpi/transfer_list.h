#pragma once

#include <cstdlib>
#include <new>

#include "inject/mpi/communicators.h"

namespace gpuprof::mpi {

// The transfers of one operation. Copies share the memory, and the last user calls Free: frames
// that MPI may jump out of can have no destructor.
class TransferList {
 public:
  // If memory is out the list stays empty, and nothing is numbered from then on.
  static TransferList WithRoom(size_t count) {
    TransferList list;
    if (count == 0) return list;
    list.items_ = static_cast<Transfer*>(std::malloc(count * sizeof(Transfer)));
    if (list.items_ == nullptr) LoseAllCounts();
    return list;
  }
  void Free() const { std::free(items_); }

  void Add(const Transfer& transfer) {
    if (items_ != nullptr) new (&items_[size_++]) Transfer(transfer);
  }
  std::span<Transfer> Items() const { return {items_, size_}; }

 private:
  Transfer* items_ = nullptr;
  size_t size_ = 0;
};

}  // namespace gpuprof::mpi
