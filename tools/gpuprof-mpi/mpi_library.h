// The few calls of MPI that a team needs, on the world. The library is loaded at run time, so that
// one build serves every cluster, with Open MPI's binary interface or MPICH's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace gpuprof {

class MpiLibrary {
 public:
  // A handle is a pointer or an int, and either can be passed as a word.
  using Handle = uintptr_t;

  // Loads and initialises the MPI that suits the launcher. Throws an Error that has the remedy.
  MpiLibrary();
  void Finalize();

  size_t Size() const { return size_; }
  size_t Rank() const { return rank_; }

  // These start a transfer, and return its request.
  Handle Minimum(std::span<const int64_t> own, int64_t* least);
  Handle AllToAll(const int* sent, int* received);  // One for each process.
  Handle Send(std::span<const char> bytes, int to);
  Handle Receive(std::span<char> bytes, int from);
  bool IsDone(Handle& request);

 private:
  template <typename... Arguments>
  void Call(const char* name, Arguments... arguments);
  void Load();

  void* library_ = nullptr;
  Handle world_ = 0, byte_ = 0, int_ = 0, int64_ = 0, minimum_ = 0, no_status_ = 0;
  bool is_mpich_ = false;
  int size_ = 0, rank_ = 0;
};

}  // namespace gpuprof
