// The process's environment, through libc itself: bash defines its own getenv and setenv, which do
// not work before its main.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>

namespace gpuprof {

// Returns an empty string if the variable is unset.
inline std::string_view GetVariable(std::string_view name) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.size() > name.size() && text.starts_with(name) && text[name.size()] == '=') {
      return text.substr(name.size() + 1);
    }
  }
  return {};
}

// For start-up only, since other threads may be reading the environment later. An empty `value`
// unsets the variable.
inline void SetVariable(const char* name, const std::string& value) {
  if (GetVariable(name) == value) return;
  if (value.empty()) {
    reinterpret_cast<decltype(&unsetenv)>(dlsym(RTLD_NEXT, "unsetenv"))(name);
  } else {
    reinterpret_cast<decltype(&setenv)>(dlsym(RTLD_NEXT, "setenv"))(name, value.c_str(), 1);
  }
}

}  // namespace gpuprof
