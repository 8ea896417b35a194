/* Preloaded beside libgprof.so, this makes the output folder behave as a network file system can.
 * FAULT_NETWORK makes every file system look like NFS. While the file named by FAULT_STALL exists,
 * writes at an offset wait, and with FAULT_STALL_FOLDERS so does mkdir. FAULT_KILL_AT_RENAME
 * is `before` or `after`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int fstatfs(int descriptor, struct statfs* system) {
  const int result = (int)syscall(SYS_fstatfs, descriptor, system);
  if (getenv("FAULT_NETWORK") != NULL) system->f_type = NFS_SUPER_MAGIC;
  return result;
}

static void Stall(void) {
  const char* flag = getenv("FAULT_STALL");
  while (flag != NULL && access(flag, F_OK) == 0) usleep(10000);
}

int rename(const char* from, const char* to) {
  static int renames;
  const char* spared = getenv("FAULT_SPARED_RENAMES");
  const char* when = spared != NULL && renames++ < strtol(spared, NULL, 10)
                         ? NULL
                         : getenv("FAULT_KILL_AT_RENAME");
  const int result = when != NULL && when[0] == 'b'
                         ? 0
                         : (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
  if (when != NULL) syscall(SYS_kill, getpid(), SIGKILL);
  return result;
}

int mkdir(const char* path, mode_t mode) {
  if (getenv("FAULT_STALL_FOLDERS") != NULL) Stall();
  return (int)syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  Stall();
  return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}
