#pragma once

#include <bit>
#include <map>
#include <string_view>

#include "viewer-export/export/html/json.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::html {

// For each kind of copy, a histogram of bytes with a bin for each doubling.
class CopySizes : public Observer {
 public:
  void Write(Output& output) const {
    WriteArray(counts_, output, [&](const auto& kind) {
      output << "{\"kind\":" << Text(kind.first) << ",\"bins\":";
      WriteArray(kind.second, output, [&](const auto& bin) {
        const auto [from, count] = bin;
        output << '[' << from << ',' << std::max<uint64_t>(2 * from, 1) << ',' << count << ']';
      });
      output << '}';
    });
  }

 private:
  void OnOperation(const Operation& operation, const Call* /*launch*/) override {
    if (operation.kind == format::Kind::kKernel) return;
    ++counts_[TransferKind(operation)][std::bit_floor(std::min(operation.bytes, kLargest))];
  }

  static constexpr uint64_t kLargest = INT64_MAX;  // So that the last bin has an end.

  std::map<std::string_view, std::map<uint64_t, uint64_t>> counts_;
};

}  // namespace gpuprof::html
