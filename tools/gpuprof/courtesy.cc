#include "tools/gpuprof/courtesy.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <sstream>

#include "collector/setting_values.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

constexpr int kNiceness = 10;
constexpr double kLeastSpareCpus = 0.25;
// With fewer, we would keep the last idle CPU busy, and the kernel moves a waiting thread of the
// job only to one that falls idle.
constexpr double kAmpleSpareCpus = 2;
constexpr long kBurstNs = 200'000, kPauseNs = 600'000;

void StartBurst() {
  const itimerval once{.it_value = {0, kBurstNs / 1000}};
  setitimer(ITIMER_REAL, &once, nullptr);
}

void PauseBetweenBursts(int /*signal*/) {
  const int error = errno;
  const timespec pause{0, kPauseNs};
  nanosleep(&pause, nullptr);
  StartBurst();
  errno = error;
}

void WorkInBursts() {
  struct sigaction action{};
  action.sa_handler = PauseBetweenBursts;
  action.sa_flags = SA_RESTART;
  if (sigaction(SIGALRM, &action, nullptr) != 0) return;
  KeepToOneThread();
  StartBurst();
}

// Since boot, of the CPUs that this thread may use. 0 if that is not known.
double IdleSeconds() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  uint64_t ticks = 0;
  std::ifstream file("/proc/stat");
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    std::string name;
    uint64_t user = 0, nice = 0, system = 0, idle = 0;
    std::istringstream(line) >> name >> user >> nice >> system >> idle;
    const auto cpu = ParseUnsigned(name.substr(3));
    if (cpu && CPU_ISSET(*cpu, &allowed)) ticks += idle;
  }
  return static_cast<double>(ticks) / sysconf(_SC_CLK_TCK);
}

}  // namespace

Courtesy::Courtesy() : idle_seconds_(IdleSeconds()) {
  if (getpriority(PRIO_PROCESS, 0) < kNiceness) setpriority(PRIO_PROCESS, 0, kNiceness);
}

void Courtesy::UseOnlySpareTime() const {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - since_;
  const double spare_cpus = (IdleSeconds() - idle_seconds_) / elapsed.count();
  if (spare_cpus < kLeastSpareCpus) return;
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_IDLE, &no_priority);
  if (spare_cpus < kAmpleSpareCpus) WorkInBursts();
}

}  // namespace gpuprof
