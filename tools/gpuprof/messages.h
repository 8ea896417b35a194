// What gpuprof tells the user. All of it goes to stderr, so that results can be piped.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/shell_word.h"

namespace gpuprof {

// One line, whatever bytes `message` holds.
void Say(std::string_view message);
void Warn(std::string_view message);
void Warn(const Notes& notes);

std::string Listed(const std::vector<std::string_view>& words);  // "a, b, c"

// The index of `word` among `choices`, ignoring case. Otherwise throws a UsageError that lists
// them; `what` completes "unknown ...".
size_t Choose(std::string_view what, std::string_view word,
              const std::vector<std::string_view>& choices);

// Throws the UsageError for a flag's value. `accepted` completes "expected ...".
[[noreturn]] void RejectValue(std::string_view flag, std::string_view value,
                              std::string_view accepted);

// The `name` of each entry of a table of reports, formats or the like.
std::vector<std::string_view> NamesOf(const auto& entries) {
  std::vector<std::string_view> names;
  names.reserve(std::size(entries));
  for (const auto& entry : entries) {
    if constexpr (requires { entry->name; }) {
      names.push_back(entry->name);
    } else {
      names.push_back(entry.name);
    }
  }
  return names;
}

}  // namespace gpuprof
