#pragma once

#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <string_view>

#include "viewer-export/derive/facts.h"
#include "viewer-export/export/html/data.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::html {

// For each kind of copy, a histogram of bytes with a bin for each doubling.
class CopySizes : public Observer {
 public:
  explicit CopySizes(Facts& facts) { facts.Attach(*this); }

  Json ToJson() const {
    Json kinds = Json::array();
    for (const auto& [kind, counts] : counts_) {
      Json bins;
      for (const auto& [from, count] : counts)
        bins.push_back({from, std::max<uint64_t>(2 * from, 1), count});
      kinds.push_back({{"kind", kind}, {"bins", std::move(bins)}});
    }
    return kinds;
  }

 private:
  void OnOperation(const Operation& operation, const Call* /*launch*/) override {
    if (operation.kind == format::Kind::kKernel) return;
    ++counts_[CopyKind(operation)][std::bit_floor(std::min(operation.bytes, kLargest))];
  }

  static constexpr uint64_t kLargest = INT64_MAX;  // So that the last bin has an end.

  std::map<std::string_view, std::map<uint64_t, uint64_t>> counts_;
};

}  // namespace gpuprof::html
