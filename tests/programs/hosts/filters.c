// filters HOW ACTION CALL [COMMAND...] installs a seccomp filter that gives ACTION for the system
// call with the number CALL, or for all but a few with "most". It then works, or runs the command.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define IF(call, action) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)

// It makes no system call, and takes long enough to be sampled.
__attribute__((noinline)) static void Work(void) {
  nvtxMarkA("after");
  for (volatile long i = 0; i < 300000000; ++i) {
  }
  if (write(STDOUT_FILENO, "done\n", 5) != 5) _exit(1);
}

int main(int count, char** arguments) {
  if (count == 1) return Work(), 0;
  const char* how = arguments[1];
  const unsigned action = strcmp(arguments[2], "kill") == 0   ? SECCOMP_RET_KILL_PROCESS
                          : strcmp(arguments[2], "trap") == 0 ? SECCOMP_RET_TRAP
                                                              : SECCOMP_RET_ERRNO | EPERM;
  const int most = strcmp(arguments[3], "most") == 0;
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), IF(SYS_write, SECCOMP_RET_ALLOW),
      IF(SYS_exit_group, SECCOMP_RET_ALLOW), IF(most ? -1 : strtol(arguments[3], NULL, 10), action),
      BPF_STMT(BPF_RET | BPF_K, most ? action : SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof code / sizeof *code, code};
  if (count == 4) nvtxMarkA("before");

  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  // As libseccomp does, to see what the kernel supports.
  syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL);
  syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL);
  long error = 0;
  if (strcmp(how, "prctl") == 0) error = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  if (strcmp(how, "strict") == 0) error = prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
  if (strcmp(how, "all-threads") == 0) {
    error = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
  }
  if (strcmp(how, "refused") == 0)
    error = !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, -1, &filter);
  if (error != 0) return 2;
  if (count > 4) return execvp(arguments[4], arguments + 4);
  Work();
  if (!most) kill(getpid(), 0);
  if (strcmp(how, "strict") == 0) syscall(SYS_exit, 0);
}
