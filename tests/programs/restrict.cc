// restrict CALL[,CALL...] COMMAND...: runs a command with some system calls denied, as a container
// would.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <vector>

#include "tests/programs/scenario.h"

int main(int argc, char** argv) {
  REQUIRE(argc > 2);
  const std::pair<std::string, unsigned> calls[] = {
      {"perf_event_open", SYS_perf_event_open},   {"ptrace", SYS_ptrace},
      {"process_vm_readv", SYS_process_vm_readv}, {"unshare", SYS_unshare},
      {"close_range", SYS_close_range},           {"timer_create", SYS_timer_create}};
  const std::string denied = std::string(",") + argv[1] + ",";
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const auto& [name, number] : calls) {
    if (denied.find("," + name + ",") == std::string::npos) continue;
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  REQUIRE(filter.size() > 1);
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  execvp(argv[2], argv + 2);
  REQUIRE(!"exec failed");
}
