#include "collector/writer/redaction.h"

#include <algorithm>
#include <string_view>

#include "collector/setting_values.h"

namespace gpuprof {
namespace {

constexpr std::string_view kHidden = "***";
constexpr std::string_view kLower = "abcdefghijklmnopqrstuvwxyz_.-";
constexpr std::string_view kUpper = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_";
constexpr std::string_view kDigits = "0123456789";

bool IsMadeOf(std::string_view word, std::initializer_list<std::string_view> alphabets) {
  return !word.empty() && std::ranges::all_of(word, [&](char letter) {
    return std::ranges::any_of(alphabets,
                               [&](auto some) { return some.find(letter) != some.npos; });
  });
}

// Random text mixes cases and digits, and so is neither of these.
bool IsVariable(std::string_view word) {
  return IsMadeOf(word, {kLower}) || IsMadeOf(word, {kUpper});
}
bool IsLongOption(std::string_view word) {
  constexpr size_t kLongest = 40;
  return word.starts_with("--") && word.size() <= kLongest && IsMadeOf(word, {kLower, kDigits});
}

// A longer one may have its value attached, as in -pPASSWORD.
bool IsShortOption(std::string_view word) {
  return word.starts_with('-') && word.size() <= 3 && IsMadeOf(word, {kLower, kUpper, kDigits});
}

bool SuggestsSecret(std::string_view name) {
  const std::string lower = Normalize(name);
  constexpr std::string_view kParts[] = {"key", "token", "secret", "pass",
                                         "pw",  "pin",   "auth",   "cred"};
  return lower == "-p" ||
         std::ranges::any_of(kParts, [&](auto part) { return lower.find(part) != lower.npos; });
}

bool IsShortNumber(std::string_view word) {
  return word.size() <= 5 && IsMadeOf(word, {kDigits, ".e-"}) &&
         word.find_first_of(kDigits) != word.npos;
}

bool IsInputFile(std::string_view word) {
  constexpr std::string_view kSuffixes[] = {
      ".py",  ".sh",   ".jl",  ".js",   ".jar",  ".lua", ".pl",   ".R",   ".in",  ".inp", ".tpr",
      ".cfg", ".conf", ".ini", ".json", ".toml", ".xml", ".yaml", ".yml", ".txt", ".csv"};
  return IsMadeOf(word, {kLower, kUpper, kDigits, "/"}) &&
         std::ranges::any_of(kSuffixes, [&](auto suffix) { return word.ends_with(suffix); });
}

std::string_view RedactValue(std::string_view name, std::string_view value) {
  const bool is_module = name == "-m" && IsMadeOf(value, {kLower});
  const bool is_plain = is_module || IsShortNumber(value) || IsInputFile(value);
  return value.empty() || (is_plain && !SuggestsSecret(name)) ? value : kHidden;
}

// `option` is the word before, if that was an option without a value.
std::string RedactWord(std::string_view option, std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  if (SuggestsSecret(option) && !IsLongOption(name)) return std::string(kHidden);
  if (IsLongOption(word) || IsShortOption(word)) return std::string(word);
  const std::string_view value = word.substr(std::min(word.size(), name.size() + 1));
  // Base64 ends in '=' without being an assignment.
  if (IsLongOption(name) || (IsVariable(name) && !value.empty() && value != "=")) {
    return std::string(name).append("=").append(RedactValue(name, value));
  }
  return std::string(RedactValue(option, word));
}

}  // namespace

std::vector<std::string> RedactCommand(const std::vector<std::string>& command) {
  std::vector<std::string> words;
  std::string_view option;
  for (const std::string& word : command) {
    words.push_back(words.empty() ? word : RedactWord(option, word));
    option = word.starts_with('-') && word.find('=') == word.npos ? word : std::string_view();
  }
  return words;
}

}  // namespace gpuprof
