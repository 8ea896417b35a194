// Reads the sizes of PyTorch's tensors through its C interface, which has no layouts in it.
#pragma once

#include <cstdint>
#include <span>

namespace gpuprof::distributed {

// As at::Tensor, which is a pointer to a polymorphic object.
struct Tensor {
  const void* const* implementation;
};

// As libstdc++'s std::vector.
template <typename Element>
struct Vector {
  const Element *first, *last, *end_of_room;

  std::span<const Element> View() const { return {first, last}; }
};

// `library` is a handle of libtorch_cpu.so. Returns false if it lacks what the others need.
bool FindTensorFunctions(void* library);

bool IsSparse(const Tensor& tensor);
// Sparse tensors count as 0.
uint64_t BytesOf(const Tensor& tensor);
uint64_t BytesOf(const Vector<Tensor>& tensors);
uint64_t BytesOf(const Vector<Vector<Tensor>>& lists);

}  // namespace gpuprof::distributed
