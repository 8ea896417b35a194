#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/output.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// Streams one message of pprof's profile.proto, whose samples have a count and a time.
class PprofProfile {
 public:
  struct Tag {
    std::string_view key;
    uint64_t value;
  };

  // The two values go by these names. pprof shows `program` as the profile's file.
  PprofProfile(std::unique_ptr<Output> output, std::string_view counted, std::string_view timed,
               std::string_view program);

  // `module` may be null.
  uint64_t LocationId(const StackFrame& frame, const Module* module);
  // `locations` start with the innermost. A stack may come several times.
  void AddSample(std::span<const uint64_t> locations, uint64_t count, uint64_t nanoseconds,
                 std::span<const Tag> tags);
  void AddComment(std::string_view text);
  void Finish(int64_t start_since_epoch, int64_t duration);

 private:
  int64_t StringId(Name text);
  int64_t StringId(std::string_view text) { return StringId(Name(text)); }
  uint64_t MappingId(std::string_view path, std::string_view build_id);
  uint64_t FunctionId(Name name, Name file);
  void AddSampleType(std::string_view type, std::string_view unit);

  std::unique_ptr<Output> output_;
  std::unordered_map<Name, int64_t> strings_;
  std::map<std::pair<int64_t, int64_t>, uint64_t> mappings_, functions_;
  std::map<std::tuple<uint64_t, uint64_t, uint32_t>, uint64_t> locations_;
};

}  // namespace gpuprof
