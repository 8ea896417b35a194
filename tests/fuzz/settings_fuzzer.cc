// Takes any bytes as an environment, with a variable on each line.
#include <algorithm>
#include <cstdlib>

#include "collector/settings.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuprof;
  std::vector<std::string> entries;
  for (std::string_view line : Split({reinterpret_cast<const char*>(data), size}, '\n')) {
    // A first byte picks a real name, so that values get most of the attention.
    const size_t index = line.empty() ? SIZE_MAX : static_cast<uint8_t>(line[0]);
    const bool known = index < AllSettings().size();
    entries.push_back(known ? std::string(AllSettings()[index].variable) + "=" : "GPROF_");
    entries.back() += line.substr(known ? 1 : 0);
  }
  std::vector<const char*> environment(entries.size() + 1);
  std::ranges::transform(entries, environment.begin(), &std::string::c_str);

  const ParsedSettings parsed = ParseSettings(environment.data());
  const Settings& settings = parsed.settings;
  if (settings.sample_hz == 0 || settings.duration_ns == 0 ||
      settings.delay_ns + settings.duration_ns.value_or(0) > INT64_MAX) {
    abort();
  }
  for (const std::string& problem : parsed.problems) {
    if (std::ranges::any_of(problem, [](char c) { return c < ' ' || c > '~'; })) abort();
  }
  return 0;
}
