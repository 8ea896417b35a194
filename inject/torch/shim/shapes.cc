// The one part that needs PyTorch's headers. It is not in libgprof.so: gpuprof holds this text, and
// compiles it for the user's exact PyTorch. Raise shim::kVersion with any change to what it does.
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <charconv>

// What inject/torch/operators.cc assumes.
static_assert(sizeof(at::RecordFunctionCallback) == 40);
static_assert(static_cast<int>(at::RecordScope::NUM_SCOPES) == 10);
static_assert(static_cast<int>(at::RecordScope::USER_SCOPE) == 7);

namespace {

// Tensor::sizes may call a subclass's Python code, or throw.
struct StoredSizes : c10::TensorImpl {
  static c10::IntArrayRef Of(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.is_nested()) return {};
    const c10::TensorImpl& stored = *tensor.unsafeGetTensorImpl();
    if (stored.has_symbolic_sizes_strides()) return {};
    return (stored.*(&StoredSizes::sizes_and_strides_)).sizes_arrayref();
  }
};

// It goes by characters, since the parts are too short to be worth a call of memcpy.
struct Writer {
  void Put(char character) {
    if (size < capacity) text[size] = character;
    ++size;
  }

  template <typename Items>
  void PutList(const Items& items) {
    Put('[');
    const size_t start = size;
    for (const auto& item : items) {
      if (size != start) {
        Put(',');
        Put(' ');
      }
      PutItem(item);
    }
    Put(']');
  }

  void PutItem(int64_t number) {
    char digits[24];
    const char* end = std::to_chars(digits, digits + sizeof digits, number).ptr;
    for (const char* digit = digits; digit != end; ++digit) Put(*digit);
  }

  void PutItem(const c10::IValue& input) {
    if (input.isTensor()) return PutList(StoredSizes::Of(input.toTensor()));
    if (input.isList() && input.isTensorList()) return PutList(input.toListRef());
    Put('[');
    Put(']');
  }

  char* text;
  size_t capacity;
  size_t size = 0;
};

}  // namespace

// Found in the file before it is loaded.
extern "C" [[gnu::visibility("default")]] const char gprof_shim_mark[] = GPROF_SHIM_MARK;

// Writes "[[2, 3], []]", and returns its whole size even if that exceeds the capacity.
extern "C" [[gnu::visibility("default")]] size_t gprof_write_shapes(
    const at::RecordFunction* record, char* text, size_t capacity) noexcept {
  try {
    Writer writer{text, capacity};
    writer.PutList(record->inputs());
    return writer.size;
  } catch (...) {
    return 0;
  }
}
