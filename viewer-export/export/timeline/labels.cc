#include "viewer-export/export/timeline/labels.h"

#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/timeline/chrome_encoder.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;
using format::PayloadType;

constexpr size_t kMaxCachedBytes = 16 << 20;

// Adds to a slice, leaving out what is empty or unknown.
struct Description {
  SliceEncoder& encoder;
  EncodedSlice& slice;

  void Heading(std::string_view category, std::string_view name,
               std::optional<uint32_t> color = std::nullopt) const {
    encoder.Heading(category, name, color, slice.heading);
  }
  void Text(std::string_view key, std::string_view text) const {
    if (!text.empty()) encoder.Text(key, text, slice.arguments);
  }
  void List(std::string_view key, std::string_view json) const {
    encoder.List(key, json, slice.arguments);
  }
  void Number(std::string_view key, std::optional<uint64_t> bits,
              PayloadType type = PayloadType::kUnsigned) const {
    if (bits) encoder.Number(key, type, *bits, slice.arguments);
  }
  template <StrongType Id>
  void Number(std::string_view key, std::optional<Id> id) const {
    if (id) Number(key, Raw(*id));
  }
  void Number(std::string_view key, StrongType auto id) const { Number(key, Raw(id)); }
  void NonZero(std::string_view key, uint64_t value) const {
    if (value != 0) Number(key, value);
  }
  void Flag(std::string_view key, bool is_set) const {
    if (is_set) encoder.Flag(key, slice.arguments);
  }
};

// Whether the text is lists of whole numbers in JSON. A trace may hold anything.
bool IsListsOfNumbers(std::string_view text) {
  constexpr int kMaxDepth = 3;
  int depth = 0;
  char previous = ',';
  for (size_t i = 0; i < text.size(); previous = text[i++]) {
    const char c = text[i];
    const bool after_digit = previous >= '0' && previous <= '9';
    const bool after_value = after_digit || previous == ']';
    const bool after_zero = previous == '0' && (text[i - 2] == '[' || text[i - 2] == ' ');
    const bool fits = c == '['   ? !after_value && ++depth <= kMaxDepth
                      : c == ']' ? (after_value || previous == '[') && --depth >= 0
                      : c == ',' ? after_value && depth > 0
                      : c == ' '
                          ? previous == ',' && depth > 0
                          : c >= '0' && c <= '9' && depth > 0 &&
                                (after_digit ? !after_zero : previous == '[' || previous == ' ');
    if (!fits) return false;
  }
  return depth == 0 && previous == ']';
}

void DescribeTransfer(const Transfer& transfer, Description out) {
  const Label& label = *transfer.label;
  out.Text("transfer", TransferTypeName(transfer));
  out.Number("bytes", transfer.bytes);
  out.Number(transfer.IsCollective() ? "root" : "peer", transfer.peer);
  out.Number("tag", transfer.tag);
  if (label.communicator != CommunicatorId::kUnknown)
    out.Text("communicator", CommunicatorName(label.communicator));
  out.NonZero("communicator_size", label.communicator_size);
  out.Number("number", transfer.number);
}

void DescribeTransfers(std::span<const Transfer> transfers, Description out) {
  // A blocking receive is there twice, and its end says what really came.
  const bool has_end = !std::ranges::all_of(transfers, &Transfer::starts);
  std::vector<Transfer> shown(transfers.begin(), transfers.end());
  std::erase_if(shown, [&](const Transfer& transfer) {
    return has_end && transfer.starts && transfer.IsIncoming() && transfer.label->blocking;
  });
  if (shown.size() == 1) return DescribeTransfer(shown[0], out);
  ChromeEncoder json;
  std::string list;
  uint64_t bytes = 0;
  for (const Transfer& transfer : shown) {
    EncodedSlice part;
    DescribeTransfer(transfer, {json, part});
    list += (list.empty() ? "{" : ",{") + part.arguments.substr(1) + "}";
    bytes += transfer.bytes;
  }
  out.Number("bytes", bytes);
  out.List("transfers", "[" + list + "]");
}

void DescribeAnnotation(const Annotation& note, bool is_projected, Description out) {
  const Label& label = *note.label;
  std::string name = note.RawName();
  // Holistic Trace Analysis would take it for the CPU's step, and cut the trace at the wrong time.
  if (constexpr std::string_view kStep = "ProfilerStep"; is_projected && name.starts_with(kStep)) {
    name.replace(0, kStep.size(), "Profiler step ");
  }
  out.Heading(is_projected ? "gpu_user_annotation" : "user_annotation", name, label.color);
  out.Text("domain", label.domain.View());
  if (label.color) out.Text("color", fmt::format("#{:06x}", *label.color & 0xFFFFFF));
  out.NonZero("category", label.category);
  out.Text("category_name", label.category_name.View());
}

// `stack` is null if the call has none.
void DescribeCall(const Label& label, const Stack* stack, Description out) {
  const char* category = label.api == format::Api::kCudaDriver ? "cuda_driver"
                         : label.api == format::Api::kBlocked  ? "blocked"
                         : label.api == format::Api::kMpi      ? "mpi"
                         : label.IsWait()                      ? "os_runtime"
                                                               : "cuda_runtime";
  out.Heading(category, label.name.View());
  out.Text("kernel", Demangle(label.kernel.View()));
  out.Flag("captured", label.captured);
  if (stack == nullptr) return;
  std::string folded;
  for (const StackFrame& frame : *stack) {
    folded += (folded.empty() ? "" : ";") + FoldedFrame(NameWithLine(frame).View());
  }
  out.Text("site", SiteOf(*stack, 1).text.View());
  out.Text("stack", folded);
}

void DescribeOperator(const Label& label, Description out) {
  const bool is_range = label.scope == format::Scope::kUserRange;
  out.Heading(is_range ? "user_annotation" : "cpu_op", label.name.View());
  out.Flag("record_function", is_range);
  if (const std::string_view shapes = label.input_shapes.View(); IsListsOfNumbers(shapes)) {
    out.List("Input Dims", shapes);
  } else {
    out.Text("Input Dims", shapes);
  }
}

void DescribeMemoryChange(const Label& label, bool is_free, Description out) {
  out.Heading("cpu_instant_event", is_free ? "[free]" : "[allocate]");
  out.Number("Device Type", label.device_type);
  out.Number("Device Id", label.device_type == 0 ? -1 : int64_t{Raw(label.device)},
             PayloadType::kSigned);
}

void DescribeOperation(const Operation& operation, Name name, Description out) {
  const Label& label = *operation.label;
  const char* category = operation.kind == Kind::kKernel   ? "kernel"
                         : operation.kind == Kind::kMemcpy ? "gpu_memcpy"
                                                           : "gpu_memset";
  out.Heading(category, name.View());
  out.Number("device", label.device);
  out.Number("context", label.context);
  out.Number("stream", label.StreamOrDefault());
  if (operation.kind == Kind::kKernel) {
    for (const auto& [key, size] : {std::pair("grid", label.grid), {"block", label.block}}) {
      out.List(key, fmt::format("[{},{},{}]", size[0], size[1], size[2]));
    }
    out.Number("registers per thread", label.registers);
    out.Number("shared memory", uint64_t{label.static_shared_bytes} + label.dynamic_shared_bytes);
  } else if (label.direction == format::Direction::kPeerToPeer) {
    out.Number("fromDevice", label.source_device);
    out.Number("toDevice", label.target_device);
  }
}

// What differs between the slices of one label.
void DescribeInstance(const Slice& slice, uint64_t first_id, Description out) {
  if (slice.kind == Slice::Kind::kOperation) {
    out.Number("correlation", first_id + Raw(slice.gpu.correlation));
    if (slice.gpu.kind != Kind::kKernel) out.Number("bytes", slice.gpu.bytes);
    if (slice.gpu.copies > 1) out.Number("copies", slice.gpu.copies);
    out.NonZero("graph node id", Raw(slice.gpu.graph_node));
  } else if (slice.kind == Slice::Kind::kCall) {
    const Label& label = *slice.call.label;
    if (!label.IsWait() && label.api != format::Api::kMpi) {
      out.Number("correlation", first_id + Raw(slice.call.correlation));
    }
    out.NonZero("result", slice.call.result);
  } else if (slice.kind == Slice::Kind::kPolls) {
    out.Number("polls", slice.call.polls);
    out.Number("in_calls_ns", slice.call.time_in_polls);
  } else if (slice.kind == Slice::Kind::kMemoryChange) {
    out.Number("Addr", slice.torch.address);
    out.NonZero("Bytes", slice.torch.bytes);
  } else if (slice.IsTorch()) {
    out.NonZero("alloc_bytes", slice.torch.bytes);
  } else if (const Annotation& note = slice.annotation; note.Has(Field::kPayload)) {
    out.Number("payload", note.payload, note.label->payload_type);
  }
  out.Flag("open", slice.open);
}

}  // namespace

const EncodedSlice& SliceLabels::Encode(const Slice& slice, std::span<const Transfer> transfers) {
  current_.heading.clear();
  current_.arguments.clear();
  EncodeShared(slice);
  if (!transfers.empty()) DescribeTransfers(transfers, {encoder_, current_});
  DescribeInstance(slice, first_id_, {encoder_, current_});
  return current_;
}

void SliceLabels::Forget() {
  for (Cache* cache : {&call_labels_, &torch_labels_, &other_labels_}) cache->clear();
  cached_bytes_ = 0;
}

void SliceLabels::Cached(Cache& cache, const Label& label, uint64_t variant, const auto& describe) {
  if (cached_bytes_ > kMaxCachedBytes) Forget();
  EncodedSlice& entry = cache[variant << 32 | label.index];
  if (!entry.heading.empty()) {
    current_.heading += entry.heading;
    current_.arguments += entry.arguments;
    return;
  }
  describe();
  entry = current_;
  cached_bytes_ += sizeof entry + entry.heading.size() + entry.arguments.size();
}

void SliceLabels::EncodeShared(const Slice& slice) {
  const Description out{encoder_, current_};
  if (slice.kind == Slice::Kind::kCall || slice.kind == Slice::Kind::kPolls) {
    const Slice::CallDetail& call = slice.call;
    return Cached(call_labels_, *call.label, Raw(call.stack), [&] {
      const Stack stack = stacks_.OfCall(call.stack, *call.label);
      DescribeCall(*call.label, call.stack == StackId::kNone ? nullptr : &stack, out);
    });
  }
  if (slice.kind == Slice::Kind::kOperation) {
    const Operation operation = slice.AsOperation();
    return Cached(other_labels_, *operation.label, static_cast<uint32_t>(operation.kind),
                  [&] { DescribeOperation(operation, operation_names_.Of(operation), out); });
  }
  if (slice.IsTorch()) {
    const Slice::TorchDetail& torch = slice.torch;
    const auto describe = [&] {
      if (slice.kind == Slice::Kind::kMemoryChange) {
        DescribeMemoryChange(*torch.label, torch.is_free, out);
      } else {
        DescribeOperator(*torch.label, out);
      }
      if (torch.stack != StackId::kNone)
        out.Text("site", SiteOf(stacks_.OfSample(torch.stack)).text.View());
    };
    return torch.is_free ? Cached(other_labels_, *torch.label,
                                  static_cast<uint32_t>(Kind::kTensorFree), describe)
                         : Cached(torch_labels_, *torch.label, Raw(torch.stack), describe);
  }
  const Annotation& note = slice.annotation;
  const auto describe = [&] { DescribeAnnotation(note, slice.IsOnGpu(), out); };
  if (note.Has(Field::kSeq) || note.Has(Field::kOpId)) return describe();
  constexpr uint32_t kProjected = UINT32_MAX;  // Unlike any kind of event.
  Cached(other_labels_, *note.label, slice.IsOnGpu() ? kProjected : 0, describe);
}

}  // namespace gpuprof
