#include "viewer-export/export/stacks/pprof_profile.h"

#include <fmt/core.h>

#include <protozero/pbf_builder.hpp>

#include "viewer-export/export/escape.h"

namespace gpuprof {
namespace {

using protozero::pbf_builder;
using FieldNumber = protozero::pbf_tag_type;

enum class ProfileTag : FieldNumber {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kString = 6,
  kTime = 9,
  kDuration = 10,
  kComment = 13,
};
enum class ValueTypeTag : FieldNumber { kType = 1, kUnit = 2 };
enum class SampleTag : FieldNumber { kLocations = 1, kValues = 2, kLabel = 3 };
enum class LabelTag : FieldNumber { kKey = 1, kText = 2 };
enum class MappingTag : FieldNumber {
  kId = 1,
  kFile = 5,
  kBuildId = 6,
  kHasFunctions = 7,
  kHasFiles = 8,
  kHasLines = 9,
  kHasInlineFrames = 10,
};
enum class LocationTag : FieldNumber { kId = 1, kMapping = 2, kLine = 4 };
enum class LineTag : FieldNumber { kFunction = 1, kLine = 2 };
enum class FunctionTag : FieldNumber { kId = 1, kName = 2, kFile = 4 };

// A message's fields may come in any order, so each is written as soon as it is known.
void WriteFields(Output& output, const auto& fill) {
  std::string bytes;
  pbf_builder<ProfileTag> profile(bytes);
  fill(profile);
  output << bytes;
}

template <typename Tag>
void WriteMessage(Output& output, ProfileTag field, const auto& fill) {
  WriteFields(output, [&](pbf_builder<ProfileTag>& profile) {
    pbf_builder<Tag> message(profile, field);
    fill(message);
  });
}

std::string Hexadecimal(std::string_view bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace

PprofProfile::PprofProfile(std::unique_ptr<Output> output, std::string_view counted,
                           std::string_view timed, std::string_view program)
    : output_(std::move(output)) {
  StringId("");  // Must be the first.
  AddSampleType(counted, "count");
  AddSampleType(timed, "nanoseconds");  // The last is the default.
  MappingId(program, "");
}

void PprofProfile::AddSampleType(std::string_view type, std::string_view unit) {
  WriteMessage<ValueTypeTag>(*output_, ProfileTag::kSampleType, [&](auto& message) {
    message.add_int64(ValueTypeTag::kType, StringId(type));
    message.add_int64(ValueTypeTag::kUnit, StringId(unit));
  });
}

// pprof prints names to the terminal as they are.
int64_t PprofProfile::StringId(Name text) {
  const auto [found, is_new] = strings_.try_emplace(text, strings_.size());
  if (is_new) {
    WriteFields(*output_, [&](auto& profile) {
      profile.add_string(ProfileTag::kString, TerminalText(text.View()));
    });
  }
  return found->second;
}

uint64_t PprofProfile::MappingId(std::string_view path, std::string_view build_id) {
  const std::pair key{StringId(path), StringId(Hexadecimal(build_id))};
  uint64_t& id = mappings_[key];
  if (id != 0) return id;
  id = mappings_.size();
  WriteMessage<MappingTag>(*output_, ProfileTag::kMapping, [&](auto& message) {
    using enum MappingTag;
    message.add_uint64(kId, id);
    message.add_int64(kFile, key.first);
    message.add_int64(kBuildId, key.second);
    // Without these, pprof would look up the addresses, which we leave out.
    for (const auto has : {kHasFunctions, kHasFiles, kHasLines, kHasInlineFrames}) {
      message.add_bool(has, true);
    }
  });
  return id;
}

// With no system name pprof leaves the name alone. Otherwise it would drop template arguments.
uint64_t PprofProfile::FunctionId(Name name, Name file) {
  const std::pair key{StringId(name), StringId(file)};
  uint64_t& id = functions_[key];
  if (id != 0) return id;
  id = functions_.size();
  WriteMessage<FunctionTag>(*output_, ProfileTag::kFunction, [&](auto& message) {
    message.add_uint64(FunctionTag::kId, id);
    message.add_int64(FunctionTag::kName, key.first);
    message.add_int64(FunctionTag::kFile, key.second);
  });
  return id;
}

uint64_t PprofProfile::LocationId(const StackFrame& frame, const Module* module) {
  const uint64_t mapping = module == nullptr ? 0 : MappingId(module->path, module->build_id);
  const uint64_t function = FunctionId(FunctionName(frame), frame.file);
  uint64_t& id = locations_[{mapping, function, frame.line}];
  if (id != 0) return id;
  id = locations_.size();
  WriteMessage<LocationTag>(*output_, ProfileTag::kLocation, [&](auto& message) {
    message.add_uint64(LocationTag::kId, id);
    message.add_uint64(LocationTag::kMapping, mapping);
    pbf_builder<LineTag> line(message, LocationTag::kLine);
    line.add_uint64(LineTag::kFunction, function);
    line.add_int64(LineTag::kLine, frame.line);
  });
  return id;
}

void PprofProfile::AddSample(std::span<const uint64_t> locations, uint64_t count,
                             uint64_t nanoseconds, std::span<const Tag> tags) {
  WriteMessage<SampleTag>(*output_, ProfileTag::kSample, [&](auto& message) {
    const uint64_t values[] = {count, nanoseconds};
    message.add_packed_uint64(SampleTag::kLocations, locations.begin(), locations.end());
    message.add_packed_uint64(SampleTag::kValues, std::begin(values), std::end(values));
    for (const Tag& tag : tags) {
      // As text, since pprof drops a label whose number is 0.
      pbf_builder<LabelTag> label(message, SampleTag::kLabel);
      label.add_int64(LabelTag::kKey, StringId(tag.key));
      label.add_int64(LabelTag::kText, StringId(std::to_string(tag.value)));
    }
  });
}

void PprofProfile::AddComment(std::string_view text) {
  WriteFields(*output_,
              [&](auto& profile) { profile.add_int64(ProfileTag::kComment, StringId(text)); });
}

void PprofProfile::Finish(int64_t start_since_epoch, int64_t duration) {
  WriteFields(*output_, [&](auto& profile) {
    profile.add_int64(ProfileTag::kTime, start_since_epoch);
    profile.add_int64(ProfileTag::kDuration, duration);
  });
  output_->Finish();
}

}  // namespace gpuprof
