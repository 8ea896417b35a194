// The GPROF_ variables. The library and `gpuprof record` both work from the one table here.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/setting_values.h"

namespace gpuprof {

enum class Source : uint8_t {
  kCuda,
  kNvtx,
  kCpu,
  kPython,
  kMpi,
  kDistributed,
  kOsrt,
  kTorch,
  kShapes,
  kMemory,
  kCudaAll
};

class Sources {
 public:
  constexpr Sources() = default;
  constexpr Sources(std::initializer_list<Source> sources) {
    for (Source source : sources) Set(source, true);
  }
  constexpr bool Has(Source source) const { return (bits_ & Bit(source)) != 0; }
  constexpr void Set(Source source, bool on) {
    bits_ = on ? bits_ | Bit(source) : bits_ & ~Bit(source);
  }
  constexpr bool Empty() const { return bits_ == 0; }
  std::string ToString() const;  // "cuda,nvtx"

 private:
  static constexpr uint32_t Bit(Source source) { return 1U << static_cast<unsigned>(source); }
  uint32_t bits_ = 0;
};

enum class LogLevel : uint8_t { kQuiet, kWarn, kDebug };

enum class CaptureMode : uint8_t { kAll, kProfilerApi, kManual, kNvtx };

// A range of this name that lasts longer than this is an incident.
struct SlowRange {
  std::string name;
  uint64_t limit_ns = 0;
};

// In the output folder. It has a folder for each snapshot of an incident.
inline constexpr std::string_view kIncidentFolder = "incidents";

struct Settings {
  std::string output = "gprof-out";
  Sources sources{Source::kCuda,   Source::kNvtx, Source::kCpu,
                  Source::kPython, Source::kMpi,  Source::kDistributed};
  uint32_t sample_hz = 1000;
  bool sample_hz_may_fall = true;  // GPROF_SAMPLE_HZ=auto, for which `sample_hz` is the first rate.
  uint64_t osrt_threshold_ns = 100'000;
  uint64_t delay_ns = 0;
  std::optional<uint64_t> duration_ns;
  bool exit_on_stop = false;
  CaptureMode capture = CaptureMode::kAll;
  std::string capture_range;  // For kNvtx.
  uint64_t keep_last_ns = 0;
  std::optional<SlowRange> keep_when;  // With it, `keep_last_ns` is not 0.
  uint32_t keep_count = 10;
  bool detach = false;
  bool whole_graphs = false;
  std::optional<RankSet> ranks;
  uint64_t max_size = uint64_t{4} << 30;
  std::string rank_from;
  std::string run;
  bool all_arguments = false;
  std::string spool;
  std::string cache;
  std::string cupti;
  bool system_clock = false;
  LogLevel log = LogLevel::kWarn;
};

struct SettingSpec {
  std::string_view variable;  // "GPROF_SAMPLE_HZ"
  std::string_view help;
  std::string_view accepted;  // Completes "expected ...".
  // Returns false, leaving the settings alone, for a bad value.
  bool (*apply)(Settings& settings, std::string_view value);

  std::string Flag() const;  // "--sample-hz"
};

std::span<const SettingSpec> AllSettings();

struct ParsedSettings {
  Settings settings;                  // With the default wherever a value was bad.
  std::vector<std::string> problems;  // A sentence for each bad value or unknown name.
};

// `environment` is a null-terminated array of NAME=value. An empty value counts as unset.
ParsedSettings ParseSettings(const char* const* environment);

// Variables with this prefix pass state from a process to its children, and are not settings.
inline constexpr std::string_view kInternalPrefix = "GPROF_INTERNAL_";
// Its value is copied to Process.recorder.
inline constexpr const char* kRecorderVariable = "GPROF_INTERNAL_RECORDER";

}  // namespace gpuprof
