#include "tools/gpuprof/library_path.h"

#include <filesystem>

#include "viewer-export/base/error.h"

namespace gpuprof {

namespace fs = std::filesystem;

std::string FindLibrary() {
  std::error_code error;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  const std::string library = prefix / "lib/libgprof.so";
  if (!fs::exists(library, error)) {
    throw Error(library + " is missing; it belongs in the lib folder beside gpuprof's bin folder");
  }
  if (library.find_first_of(" :") != std::string::npos) {
    throw Error("LD_PRELOAD cannot name " + library +
                "; move it to a path without spaces or colons");
  }
  return library;
}

}  // namespace gpuprof
