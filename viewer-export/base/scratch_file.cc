#include "viewer-export/base/scratch_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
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

// Each trace fills some twenty small files. Writing over a used one spares the kernel finding, and
// later freeing, new pages.
constexpr size_t kMostSpareFiles = 48, kLargestSpareFile = 4 << 20;
std::mutex spare_mutex;
std::multimap<std::string, format::File> spare_files;  // By folder.

format::File OpenIn(const std::string& folder) {
  if (const std::lock_guard lock(spare_mutex); auto spare = spare_files.extract(folder)) {
    return std::move(spare.mapped());
  }
  std::string path = folder + "/gpuprof-XXXXXX";
  format::File file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) Fail();
  unlink(path.c_str());
  return file;
}

}  // namespace

ScratchFile::~ScratchFile() {
  if (!file_ || size_ > kLargestSpareFile) return;
  const std::lock_guard lock(spare_mutex);
  if (spare_files.size() < kMostSpareFiles) spare_files.emplace(folder_, std::move(file_));
}

void ScratchFile::Append(const void* bytes, size_t size) {
  if (!file_) file_ = OpenIn(folder_ = TemporaryFolder());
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
