#pragma once

#include <fmt/core.h>

#include <filesystem>

#include "viewer-export/base/error.h"

namespace gpuprof {

// The folder of -o, with its parents, unless it exists. Throws Error.
inline void CreateOutputFolder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw Error(fmt::format("cannot create the folder {}: {}; choose another with -o",
                            folder.native(), error.message()));
  }
}

}  // namespace gpuprof
