#include "inject/distributed/tensors.h"

#include <dlfcn.h>

namespace gpuprof::distributed {
namespace {

using CountReader = int32_t (*)(const Tensor*, int64_t*);
using TypeReader = int32_t (*)(const Tensor*, int32_t*);
constinit CountReader get_count = nullptr;
constinit TypeReader get_type = nullptr;
constinit const void* const* sparse_virtuals = nullptr;

// By c10::ScalarType, whose numbers are fixed since saved models hold them. The types after these
// have a byte or less.
constexpr uint8_t kElementBytes[] = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4,
                                     2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1,  1, 2, 4, 8};

}  // namespace

bool FindTensorFunctions(void* library) {
  get_count = reinterpret_cast<decltype(get_count)>(dlsym(library, "aoti_torch_get_numel"));
  get_type = reinterpret_cast<decltype(get_type)>(dlsym(library, "aoti_torch_get_dtype"));
  sparse_virtuals = static_cast<const void* const*>(dlsym(library, "_ZTVN2at16SparseTensorImplE"));
  return get_count != nullptr && get_type != nullptr && sparse_virtuals != nullptr;
}

// An object points past the two words that its class's table begins with.
bool IsSparse(const Tensor& tensor) { return *tensor.implementation == sparse_virtuals + 2; }

uint64_t BytesOf(const Tensor& tensor) {
  int64_t count = 0;
  int32_t type = 0;
  // An undefined tensor has no elements, and asking for its type would log an error.
  if (IsSparse(tensor) || get_count(&tensor, &count) != 0 || count <= 0 ||
      get_type(&tensor, &type) != 0) {
    return 0;
  }
  return count * (static_cast<size_t>(type) < std::size(kElementBytes) ? kElementBytes[type] : 1);
}

uint64_t BytesOf(const Vector<Tensor>& tensors) {
  uint64_t bytes = 0;
  for (const Tensor& tensor : tensors.View()) bytes += BytesOf(tensor);
  return bytes;
}

uint64_t BytesOf(const Vector<Vector<Tensor>>& lists) {
  uint64_t bytes = 0;
  for (const Vector<Tensor>& tensors : lists.View()) bytes += BytesOf(tensors);
  return bytes;
}

}  // namespace gpuprof::distributed
