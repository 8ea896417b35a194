// Which library a file of code belongs to, as a user would name it.
#pragma once

#include <cstdint>
#include <string_view>

#include "viewer-export/base/name.h"

namespace gpuprof {

struct CodeLibrary {
  enum class Kind : uint8_t {
    kNone,     // The user's code, or code that is not known.
    kSystem,   // The runtimes of C and C++, and the loader.
    kPython,   // The interpreter, and its standard library.
    kBinary,   // Any other shared library, or an installed program.
    kPackage,  // An installed Python package, with the binaries that it brings.
  };

  Name name;
  Kind kind = Kind::kNone;

  bool operator==(const CodeLibrary&) const = default;
};

// These take the paths of files that are not the user's.
CodeLibrary LibraryOfBinary(std::string_view path);
CodeLibrary LibraryOfScript(std::string_view path);

}  // namespace gpuprof
