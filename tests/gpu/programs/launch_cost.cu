// launch_cost SECONDS: idles with a launch now and then until SECONDS after its start, then prints
// the median CPU-side nanoseconds of one launch.
#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "common.cuh"

using Clock = std::chrono::steady_clock;

// Small enough that the launch queue never fills.
double TimeBatch() {
  constexpr int kLaunches = 200;
  const auto start = Clock::now();
  for (int i = 0; i < kLaunches; ++i) tick<<<1, 1>>>();
  const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
  CHECK(cudaDeviceSynchronize());
  return elapsed.count() / kLaunches;
}

int main(int count, char** arguments) {
  const std::chrono::duration<double> wait(count > 1 ? std::stod(arguments[1]) : 0);
  const auto measure_from = Clock::now() + wait;
  do {
    TimeBatch();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  } while (Clock::now() < measure_from);
  std::vector<double> costs(201);
  for (double& cost : costs) cost = TimeBatch();
  std::sort(costs.begin(), costs.end());
  std::printf("%.0f\n", costs[costs.size() / 2]);
}
