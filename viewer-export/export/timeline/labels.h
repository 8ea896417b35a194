// What a timeline says about each slice: the categories and arguments of PyTorch's traces.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "viewer-export/export/timeline/timeline.h"
#include "viewer-export/symbols/operation_names.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// A format's way to write the parts of a slice. Each appends to `out` something that may be kept
// and used again, also joined to other parts. Categories and keys need no escaping.
class SliceEncoder {
 public:
  virtual ~SliceEncoder() = default;

  virtual void Heading(std::string_view category, std::string_view name,
                       std::optional<uint32_t> color, std::string& out) = 0;
  virtual void Text(std::string_view key, std::string_view text, std::string& out) = 0;
  virtual void List(std::string_view key, std::string_view json, std::string& out) = 0;
  virtual void Number(std::string_view key, format::PayloadType type, uint64_t bits,
                      std::string& out) = 0;
  virtual void Flag(std::string_view key, std::string& out) = 0;
};

struct EncodedSlice {
  std::string heading, arguments;
};

// Encodes the slices of one trace, and what those of a label share only once.
class SliceLabels {
 public:
  // Correlation ids are raised by `first_id`.
  SliceLabels(StackNames& stacks, uint64_t first_id, SliceEncoder& encoder)
      : stacks_(stacks), first_id_(first_id), encoder_(encoder) {}

  // Valid until the next call.
  const EncodedSlice& Encode(const Slice& slice, std::span<const Transfer> transfers);
  // Uses nothing again that the encoder has given so far.
  void Forget();

 private:
  using Cache = std::unordered_map<uint64_t, EncodedSlice>;

  void EncodeShared(const Slice& slice);
  void Cached(Cache& cache, const Label& label, uint64_t variant, const auto& describe);

  StackNames& stacks_;
  uint64_t first_id_;
  SliceEncoder& encoder_;
  OperationNames operation_names_;
  Cache call_labels_, torch_labels_, other_labels_;
  size_t cached_bytes_ = 0;
  EncodedSlice current_;
};

}  // namespace gpuprof
