#pragma once

#include "viewer-export/export/timeline/labels.h"

namespace gpuprof {

// Writes members of a JSON object, each after a comma. Integers that a double cannot hold,
// infinities and NaN become strings.
class ChromeEncoder : public SliceEncoder {
 public:
  void Heading(std::string_view category, std::string_view name, std::optional<uint32_t> color,
               std::string& out) override;
  void Text(std::string_view key, std::string_view text, std::string& out) override;
  void List(std::string_view key, std::string_view json, std::string& out) override;
  void Number(std::string_view key, format::PayloadType type, uint64_t bits,
              std::string& out) override;
  void Flag(std::string_view key, std::string& out) override;
};

}  // namespace gpuprof
