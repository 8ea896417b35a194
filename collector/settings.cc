#include "collector/settings.h"

#include <algorithm>
#include <array>

namespace gpuprof {
namespace {

constexpr std::string_view kPrefix = "GPROF_";

// In the order of Source.
constexpr std::string_view kSourceNames[] = {"cuda",   "nvtx",        "cpu",     "python",
                                             "mpi",    "distributed", "osrt",    "torch",
                                             "shapes", "memory",      "cuda-all"};

std::optional<size_t> IndexOf(std::string_view value, std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, std::string_view(Normalize(value)));
  if (found == words.end()) return std::nullopt;
  return found - words.begin();
}

bool ApplySources(Settings& settings, std::string_view value) {
  const std::string text = Normalize(value);
  const bool adjusts = text.starts_with('+') || text.starts_with('-');
  Sources sources = adjusts ? Settings().sources : Sources();
  for (std::string_view item : Split(text, ',')) {
    item = Trim(item);
    const bool on = !item.starts_with('-');
    if (!on || item.starts_with('+')) item.remove_prefix(1);
    if (item == "all" || item == "none") {
      for (size_t i = 0; i < std::size(kSourceNames); ++i) {
        sources.Set(static_cast<Source>(i), on && item == "all");
      }
      continue;
    }
    const auto index = IndexOf(item, kSourceNames);
    if (!index) return false;
    const auto source = static_cast<Source>(*index);
    sources.Set(source, on);
    if (on && source == Source::kShapes) sources.Set(Source::kTorch, true);
    if (on && source == Source::kCudaAll) sources.Set(Source::kCuda, true);
    if (!on && source == Source::kCuda) sources.Set(Source::kCudaAll, false);
  }
  settings.sources = sources;
  return true;
}

template <typename Target>
bool ApplyNumber(Target& target, std::optional<uint64_t> value, uint64_t least,
                 uint64_t most = UINT64_MAX) {
  if (!value || *value < least || *value > most) return false;
  const uint64_t number = *value;
  target = number;
  return true;
}

// The words are in the order of the target's values.
template <typename Target>
bool ApplyChoice(Target& target, std::string_view value,
                 std::initializer_list<std::string_view> words) {
  const auto index = IndexOf(value, words);
  if (index) target = static_cast<Target>(*index);
  return index.has_value();
}

bool ApplyRanks(Settings& settings, std::string_view value) {
  auto ranks = ParseRanks(value);
  if (!ranks && Normalize(value) != "all") return false;
  settings.ranks = std::move(ranks);
  return true;
}

bool ApplyCapture(Settings& settings, std::string_view value) {
  const size_t colon = value.find(':');
  if (colon == std::string_view::npos) {
    return ApplyChoice(settings.capture, value, {"all", "profiler-api", "manual"});
  }
  const std::string_view name = Trim(value.substr(colon + 1));
  if (Normalize(value.substr(0, colon)) != "nvtx" || name.empty()) return false;
  settings.capture = CaptureMode::kNvtx;
  settings.capture_range = name;
  return true;
}

bool ApplySampleRate(Settings& settings, std::string_view value) {
  const bool is_auto = Normalize(value) == "auto";
  const auto rate = is_auto ? Settings().sample_hz : ParseUnsigned(value);
  if (!ApplyNumber(settings.sample_hz, rate, 1, 20000)) return false;
  settings.sample_hz_may_fall = is_auto;
  return true;
}

bool ApplyKeepWhen(Settings& settings, std::string_view value) {
  const size_t sign = value.rfind('>');
  if (sign == std::string_view::npos) return false;
  const std::string_view name = Trim(value.substr(0, sign));
  const auto limit =
      ParseDuration(value.substr(sign + (value.substr(sign).starts_with(">=") ? 2 : 1)));
  if (name.empty() || limit.value_or(0) == 0) return false;
  settings.keep_when = SlowRange{std::string(name), limit.value_or(0)};
  return true;
}

bool LacksNvtx(const Settings& settings) {
  return !settings.sources.Empty() && !settings.sources.Has(Source::kNvtx);
}

// A snapshot copies all that is kept, so GPROF_KEEP_WHEN turns the flight recorder on.
void CompleteKeepWhen(ParsedSettings& parsed) {
  constexpr uint64_t kDefaultKeepLast = 30'000'000'000;
  Settings& settings = parsed.settings;
  if (!settings.keep_when) return;
  if (LacksNvtx(settings) && !settings.sources.Has(Source::kTorch)) {
    parsed.problems.emplace_back("GPROF_KEEP_WHEN needs nvtx or torch in GPROF_TRACE");
    settings.keep_when.reset();
  } else if (settings.keep_last_ns == 0) {
    settings.keep_last_ns = std::max(kDefaultKeepLast, 2 * settings.keep_when->limit_ns);
  }
}

void CheckCaptureHasItsSource(ParsedSettings& parsed) {
  Settings& settings = parsed.settings;
  if (settings.capture != CaptureMode::kNvtx || !LacksNvtx(settings)) return;
  parsed.problems.emplace_back("GPROF_CAPTURE=nvtx:NAME needs nvtx in GPROF_TRACE");
  settings.capture = CaptureMode::kAll;
}

template <std::string Settings::* kMember>
bool ApplyText(Settings& settings, std::string_view value) {
  settings.*kMember = value;
  return true;
}

// What GPROF_TRACE accepts, spelt out at compile time from the sources' names.
constexpr auto kAcceptedSources = [] {
  std::array<char, 256> text{};
  char* end = text.data();
  const auto add = [&](std::string_view part) { end = std::ranges::copy(part, end).out; };
  add("a list of ");
  for (const std::string_view name : kSourceNames) {
    add(name);
    add(", ");
  }
  add("all or none, each with an optional + or -");
  return text;
}();

using Value = std::string_view;
constexpr SettingSpec kSettings[] = {
    {"GPROF_OUTPUT", "Folder for the traces (default gprof-out)", "a folder",
     ApplyText<&Settings::output>},
    {"GPROF_TRACE", "Sources to record, such as cuda,nvtx; -cpu adjusts the default",
     kAcceptedSources.data(), ApplySources},
    {"GPROF_SAMPLE_HZ", "Samples per second of CPU time, or auto (default): 1000, less if costly",
     "auto, or a whole number from 1 to 20000", ApplySampleRate},
    {"GPROF_OSRT_THRESHOLD", "The shortest call that osrt records (default 100us)",
     "a time such as 10us or 5ms",
     [](Settings& s, Value v) { return ApplyNumber(s.osrt_threshold_ns, ParseDuration(v), 0); }},
    {"GPROF_DELAY", "Start recording after this long",
     "a time such as 500ms, 30s, 2m or 1h, or seconds",
     [](Settings& s, Value v) { return ApplyNumber(s.delay_ns, ParseDuration(v), 0); }},
    {"GPROF_DURATION", "Record for this long",
     "a time above zero, such as 500ms, 30s, 2m or 1h, or seconds",
     [](Settings& s, Value v) { return ApplyNumber(s.duration_ns, ParseDuration(v), 1); }},
    {"GPROF_ON_STOP", "After the duration: continue (default), or exit by SIGTERM",
     "continue or exit",
     [](Settings& s, Value v) { return ApplyChoice(s.exit_on_stop, v, {"continue", "exit"}); }},
    {"GPROF_CAPTURE", "Record all (default), or only captures: profiler-api, nvtx:NAME or manual",
     "all, profiler-api, nvtx:NAME or manual", ApplyCapture},
    {"GPROF_KEEP_LAST", "Keep only about the last such duration",
     "a time above zero, such as 500ms, 30s, 2m or 1h, or seconds",
     [](Settings& s, Value v) { return ApplyNumber(s.keep_last_ns, ParseDuration(v), 1); }},
    {"GPROF_KEEP_WHEN", "Save a snapshot when a range lasts too long: 'request>100ms'",
     "a range's name, > and a time, in quotes for the shell: 'request>100ms'", ApplyKeepWhen},
    {"GPROF_KEEP_COUNT", "The most snapshots that a process keeps of those (default 10)",
     "a whole number from 1 to 10000",
     [](Settings& s, Value v) { return ApplyNumber(s.keep_count, ParseUnsigned(v), 1, 10000); }},
    {"GPROF_DETACH", "on finalises CUPTI once recording has stopped (default off)", "on or off",
     [](Settings& s, Value v) { return ApplyChoice(s.detach, v, {"off", "on"}); }},
    {"GPROF_GRAPHS", "Trace a CUDA graph's nodes (default), or only the whole, which is cheaper",
     "nodes or whole",
     [](Settings& s, Value v) { return ApplyChoice(s.whole_graphs, v, {"nodes", "whole"}); }},
    {"GPROF_RANKS", "Ranks that record (default all)", "all, or a list such as 0,4-7", ApplyRanks},
    {"GPROF_MAX_SIZE", "Keep only the end of a process's trace beyond this size (default 4G)",
     "a size of at least 4K, such as 500M or 4G",
     [](Settings& s, Value v) { return ApplyNumber(s.max_size, ParseSize(v), 4096); }},
    {"GPROF_RANK_FROM", "The variable that holds the rank (default: detected)", "a variable's name",
     ApplyText<&Settings::rank_from>},
    {"GPROF_RUN", "The run's id (default: the launcher's)", "any text", ApplyText<&Settings::run>},
    {"GPROF_ARGUMENTS", "Keep only the safe arguments (default), or all, with any secret in them",
     "safe or all",
     [](Settings& s, Value v) { return ApplyChoice(s.all_arguments, v, {"safe", "all"}); }},
    {"GPROF_SPOOL", "Node-local folder for crash buffers that cannot sit beside the trace",
     "a folder", ApplyText<&Settings::spool>},
    {"GPROF_CACHE", "Folder for PyTorch's shape shim (default $XDG_CACHE_HOME/gprof)", "a folder",
     ApplyText<&Settings::cache>},
    {"GPROF_CUPTI", "The libcupti to load (default: searched for)", "a path",
     ApplyText<&Settings::cupti>},
    {"GPROF_CLOCK", "auto (default) may use the cycle counter; system only clock_gettime",
     "auto or system",
     [](Settings& s, Value v) { return ApplyChoice(s.system_clock, v, {"auto", "system"}); }},
    {"GPROF_LOG", "Messages on stderr: quiet, warn (default) or debug", "quiet, warn or debug",
     [](Settings& s, Value v) { return ApplyChoice(s.log, v, {"quiet", "warn", "debug"}); }},
};

// Keeps a message to one short line, whatever the environment holds.
std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result(text.substr(0, kLongest));
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kLongest ? result + "..." : result;
}

std::string DescribeUnknown(std::string_view variable) {
  std::vector<std::string_view> names;
  std::string list;
  for (const SettingSpec& spec : kSettings) {
    names.push_back(spec.variable.substr(kPrefix.size()));
    list += (list.empty() ? "" : ", ") + std::string(spec.variable);
  }
  const std::string_view closest = ClosestWord(variable.substr(kPrefix.size()), names);
  return Printable(variable) + " is not a setting" +
         (closest.empty() ? "" : " (did you mean GPROF_" + std::string(closest) + "?)") +
         "; the settings are " + list;
}

void ExpandPaths(ParsedSettings& parsed, std::string_view home) {
  for (const auto member :
       {&Settings::output, &Settings::spool, &Settings::cache, &Settings::cupti}) {
    std::string& path = parsed.settings.*member;
    path = ExpandHome(path, home);
    if (!path.starts_with('~')) continue;
    parsed.problems.push_back("cannot tell which home folder " + Printable(path) +
                              " is in; give its full path");
    path = Settings().*member;
  }
}

}  // namespace

std::string Sources::ToString() const {
  std::string text;
  for (size_t i = 0; i < std::size(kSourceNames); ++i) {
    if (!Has(static_cast<Source>(i))) continue;
    if (!text.empty()) text += ',';
    text += kSourceNames[i];
  }
  return text.empty() ? "none" : text;
}

std::string SettingSpec::Flag() const {
  std::string flag = "--" + Normalize(variable.substr(kPrefix.size()));
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::span<const SettingSpec> AllSettings() { return kSettings; }

ParsedSettings ParseSettings(const char* const* environment) {
  constexpr std::string_view kHome = "HOME=";
  ParsedSettings parsed;
  std::string_view home;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    if (entry.starts_with(kHome)) home = entry.substr(kHome.size());
    if (!entry.starts_with(kPrefix) || entry.starts_with(kInternalPrefix)) continue;
    const std::string_view variable = entry.substr(0, entry.find('='));
    const std::string_view value = entry.substr(std::min(entry.size(), variable.size() + 1));
    const auto* spec = std::ranges::find(kSettings, variable, &SettingSpec::variable);
    if (spec == std::end(kSettings)) {
      parsed.problems.push_back(DescribeUnknown(variable));
    } else if (!Trim(value).empty() && !spec->apply(parsed.settings, value)) {
      parsed.problems.push_back(std::string(variable) + "=" + Printable(value) +
                                " is not valid: expected " + std::string(spec->accepted));
    }
  }
  CheckCaptureHasItsSource(parsed);
  CompleteKeepWhen(parsed);
  ExpandPaths(parsed, home);
  // Shells reorder the environment, and a child must recognise the problems its parent reported.
  std::ranges::sort(parsed.problems);
  return parsed;
}

}  // namespace gpuprof
