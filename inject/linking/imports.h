// Redirects the calls that loaded libraries make to a function. Unlike exporting its name from the
// preload, this leaves programs alone unless it is asked for.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpuprof {

struct Import {
  std::string_view symbol;
  void* replacement;
};

// Acts on every library whose file name starts with `prefix`. Returns how many entries of their
// global offset tables it changed.
int RedirectImports(std::string_view prefix, std::initializer_list<Import> imports);

// As RedirectImports, and for virtual calls too. Unless each of the functions is reached in one of
// the two ways, it changes nothing and returns false.
bool RedirectCalls(std::string_view prefix, std::span<const Import> imports);

// An entry of a global offset table. Its pointers are valid while its module stays loaded.
struct ImportSlot {
  std::string module;  // Empty for the program.
  uint64_t module_base;
  const char* symbol;
  void** place;
  bool is_read_only;

  bool Write(void* value) const;
};

// The wanted imports of all loaded modules.
std::vector<ImportSlot> FindImports(bool (*wanted)(const char* symbol, bool is_weak));

// A count that grows whenever the loader loads a module.
uint64_t ModulesEverLoaded();

// Keeps a library that we have opened by its path from satisfying a later need for its soname. The
// loader then searches as if it were not loaded, and reuses it only if it finds the same file.
bool HideSoname(void* library);

}  // namespace gpuprof
