// The memory of all Sorters. It comes in equal pieces that are used again, since fresh pages cost
// more than sorting what is in them.
#pragma once

#include <cstddef>
#include <memory>

namespace gpuprof {

// Any thread may make or destroy one.
class Chunk {
 public:
  static constexpr size_t kBytes = 256 << 10;  // A core's own cache holds it while it is sorted.

  Chunk();

  template <typename Record>
  Record* Records() const {
    return static_cast<Record*>(memory_.get());
  }

  // Whether so many are in use that their owners should move records to files.
  static bool AreScarce();
  // Gives the memory of those that are not in use back to the system.
  static void FreeSpares();

  size_t count = 0;  // Of the records in it.
  bool is_sorted = false;

 private:
  struct KeepAsSpare {
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, KeepAsSpare> memory_;
};

}  // namespace gpuprof
