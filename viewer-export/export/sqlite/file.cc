#include "viewer-export/export/sqlite/file.h"

#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

namespace gpuprof::sqlite {
namespace {

struct File : sqlite3_file {
  int descriptor;
};

thread_local int last_error = 0;

int DescriptorOf(sqlite3_file* file) { return static_cast<File*>(file)->descriptor; }

int Failed() {
  last_error = errno;
  return SQLITE_IOERR;
}

int Read(sqlite3_file* file, void* buffer, int size, sqlite3_int64 offset) {
  auto* bytes = static_cast<char*>(buffer);
  for (int done = 0; done < size;) {
    const ssize_t count = pread(DescriptorOf(file), bytes + done, size - done, offset + done);
    if (count < 0 && errno != EINTR) return Failed();
    if (count == 0) {
      std::memset(bytes + done, 0, size - done);
      return SQLITE_IOERR_SHORT_READ;
    }
    if (count > 0) done += count;
  }
  return SQLITE_OK;
}

int Write(sqlite3_file* file, const void* buffer, int size, sqlite3_int64 offset) {
  const auto* bytes = static_cast<const char*>(buffer);
  for (int done = 0; done < size;) {
    const ssize_t count = pwrite(DescriptorOf(file), bytes + done, size - done, offset + done);
    if (count < 0 && errno != EINTR) return Failed();
    if (count > 0) done += count;
  }
  return SQLITE_OK;
}

int Truncate(sqlite3_file* file, sqlite3_int64 size) {
  return ftruncate(DescriptorOf(file), size) == 0 ? SQLITE_OK : Failed();
}

int Size(sqlite3_file* file, sqlite3_int64* size) {
  struct stat status{};
  if (fstat(DescriptorOf(file), &status) != 0) return Failed();
  *size = status.st_size;
  return SQLITE_OK;
}

template <typename... Arguments>
int Ignore(Arguments... /*arguments*/) {
  return SQLITE_OK;
}

int AnswerNo(int* answer) {
  *answer = 0;
  return SQLITE_OK;
}

constexpr sqlite3_io_methods kMethods{
    .iVersion = 1,
    .xClose = Ignore,
    .xRead = Read,
    .xWrite = Write,
    .xTruncate = Truncate,
    .xSync = Ignore,
    .xFileSize = Size,
    .xLock = Ignore,
    .xUnlock = Ignore,
    .xCheckReservedLock = [](sqlite3_file*, int* is_locked) { return AnswerNo(is_locked); },
    .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
    .xSectorSize = [](sqlite3_file*) { return 4096; },
    .xDeviceCharacteristics = [](sqlite3_file*) { return 0; }};

// A database's name is its descriptor's number. Temporary files have none, and are the system's.
int Open(sqlite3_vfs* /*self*/, const char* name, sqlite3_file* file, int flags, int* out_flags) {
  if (name == nullptr) {
    sqlite3_vfs* system = sqlite3_vfs_find(nullptr);
    return system->xOpen(system, name, file, flags, out_flags);
  }
  file->pMethods = nullptr;
  if ((flags & SQLITE_OPEN_MAIN_DB) == 0) return SQLITE_CANTOPEN;
  *static_cast<File*>(file) = {{&kMethods}, std::stoi(name)};
  if (out_flags != nullptr) *out_flags = flags;
  return SQLITE_OK;
}

const char* Register() {
  // The statistics take a global lock at each allocation, and ranks are written in parallel.
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  static sqlite3_vfs vfs = *sqlite3_vfs_find(nullptr);
  vfs.zName = "descriptor";
  vfs.szOsFile = std::max<int>(vfs.szOsFile, sizeof(File));
  vfs.xOpen = Open;
  vfs.xDelete = Ignore;
  vfs.xAccess = [](sqlite3_vfs*, const char*, int, int* exists) { return AnswerNo(exists); };
  vfs.xFullPathname = [](sqlite3_vfs*, const char* name, int size, char* full_name) {
    sqlite3_snprintf(size, full_name, "%s", name);
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
  return vfs.zName;
}

}  // namespace

int OpenOnDescriptor(int descriptor, sqlite3** connection) {
  static const char* const vfs = Register();
  return sqlite3_open_v2(std::to_string(descriptor).c_str(), connection,
                         SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, vfs);
}

int LastFileError() { return last_error; }

}  // namespace gpuprof::sqlite
