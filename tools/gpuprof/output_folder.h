#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <set>
#include <utility>

#include "viewer-export/base/output.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// Creates the folder of -o, with its parents, unless it exists. Throws Error.
void CreateOutputFolder(const std::filesystem::path& folder);

// Narrows the umask, so that whoever cannot read all of `traces` cannot read the files that this
// process then creates in `folder`. Call it before any thread creates files.
void LimitReadersToThoseOf(Traces traces, const std::filesystem::path& folder);

// Keeps outputs from replacing recordings. Users' files are often named as our exports are.
class InputGuard {
 public:
  explicit InputGuard(Traces traces) { Add(traces); }
  void Add(Traces traces);

  // Whether the file is one of the traces, by whatever name.
  bool IsRead(const std::filesystem::path& path) const;
  // As FileOutput. Throws Error if a file that is read, or any other tool's recording, is there.
  std::unique_ptr<Output> Create(const std::filesystem::path& path) const;

 private:
  std::set<std::pair<dev_t, ino_t>> files_;
};

}  // namespace gpuprof
