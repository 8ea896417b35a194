#include "viewer-export/base/scratch_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "viewer-export/base/error.h"

namespace gpuprof {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

namespace {

[[noreturn]] void Fail() {
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot use a temporary file in {}: {}; set TMPDIR to a folder with room",
                          TemporaryFolder(), cause));
}

}  // namespace

void ScratchFile::Append(const void* bytes, size_t size) {
  if (!file_) {
    std::string path = TemporaryFolder() + "/gpuprof-XXXXXX";
    file_ = format::File(mkostemp(path.data(), O_CLOEXEC));
    if (!file_) Fail();
    unlink(path.c_str());
  }
  Write(size_, bytes, size);
  size_ += size;
}

void ScratchFile::Write(uint64_t offset, const void* bytes, size_t size) {
  if (!format::WriteAt(file_.Get(), {static_cast<const char*>(bytes), size}, offset)) Fail();
}

void ScratchFile::Read(uint64_t offset, void* bytes, size_t size) const {
  if (pread(file_.Get(), bytes, size, offset) != static_cast<ssize_t>(size)) Fail();
}

}  // namespace gpuprof
