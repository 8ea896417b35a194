#include "collector/files/trace_output.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "collector/files/free_space.h"
#include "collector/format/spool_recovery.h"

namespace gpuprof {

int MakeFolders(const std::string& path) {
  if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return 0;
  const size_t slash = path.rfind('/');
  if (errno != ENOENT || slash == std::string::npos || slash == 0) return errno;
  if (const int error = MakeFolders(path.substr(0, slash))) return error;
  return mkdir(path.c_str(), 0777) == 0 || errno == EEXIST ? 0 : errno;
}

int TraceOutput::Create(const std::string& folder, const std::string& stem) {
  if (const int error = MakeFolders(folder)) return error;
  const std::string base = folder + "/" + stem;
  for (unsigned image = 0;; ++image) {
    const int error = CreateAt(base + (image == 0 ? "" : "-" + std::to_string(image)) + ".gprof");
    if (error != EEXIST) return error;
    // The file is most likely this process's own from before an exec, which leaves its spool
    // behind.
    format::FoldSpool(path_ + std::string(format::kSpoolSuffix), path_, 0);
  }
}

int TraceOutput::CreateAt(const std::string& path) {
  path_ = path;
  if (const int error = Open(O_CREAT | O_EXCL)) return error;
  fstat(file_.Get(), &identity_);
  suits_spool_ = format::OverwritesInPlace(file_.Get());
  return 0;
}

int TraceOutput::ReplaceWith(TraceOutput& other) {
  if (!suits_spool_) other.Sync();
  // NFS keeps a file that is replaced while open, under another name.
  Close();
  if (rename(other.path_.c_str(), path_.c_str()) != 0) return errno;
  other.path_ = path_;
  *this = std::move(other);
  return 0;
}

int TraceOutput::Open(int flags) {
  // In a table shared with the program, stay clear of the low numbers that it expects to get.
  constexpr int kHighDescriptor = 900;
  format::File opened(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | flags, 0666));
  if (!opened) return errno;
  format::File moved(fcntl(opened.Get(), F_DUPFD_CLOEXEC, kHighDescriptor));
  file_ = std::move(moved ? moved : opened);
  return 0;
}

bool TraceOutput::DescriptorIsOurs(struct stat& status) const {
  return file_ && fstat(file_.Get(), &status) == 0 && status.st_dev == identity_.st_dev &&
         status.st_ino == identity_.st_ino;
}

bool TraceOutput::HasRoomFor(size_t bytes) {
  if (size_ + bytes <= room_until_) return true;
  // On a network file system the question goes to every server, so it is asked for more at once.
  const size_t asked = bytes + (suits_spool_ ? 0 : 1 << 20);
  struct stat status;
  if (DescriptorIsOurs(status) && !FreeSpace(file_.Get()).SuitsTrace(asked)) return false;
  room_until_ = size_ + asked;
  return true;
}

int TraceOutput::Append(std::string_view bytes) {
  struct stat status;
  if (!DescriptorIsOurs(status)) {
    file_.Release();  // The program closed the descriptor, and may have reused its number.
    if (const int error = Open(0)) return error;
    if (!DescriptorIsOurs(status)) {
      file_ = format::File();
      return ESTALE;
    }
  }
  if (status.st_nlink == 0) return ENOENT;
  if (!format::WriteAt(file_.Get(), bytes, size_)) return errno;
  size_ += bytes.size();
  return 0;
}

void TraceOutput::Sync() {
  struct stat status;
  if (DescriptorIsOurs(status)) fdatasync(file_.Get());
}

void TraceOutput::Close() {
  struct stat status;
  if (!DescriptorIsOurs(status)) file_.Release();
  file_ = format::File();
}

void TraceOutput::Remove() {
  Close();
  unlink(path_.c_str());
}

}  // namespace gpuprof
