#include <malloc.h>

#include <new>

#include "tools/gpuprof/commands.h"
#include "tools/gpuprof/messages.h"

int main(int argc, char** argv) try {
  // Each arena reserves 64 MB of addresses, which batch systems count against their memory limit.
  mallopt(M_ARENA_MAX, 4);
  return gpuprof::RunCommandLine({argv + 1, argv + argc});
} catch (const gpuprof::UsageError& error) {
  gpuprof::Say(error.what());
  return 2;
} catch (const std::bad_alloc&) {
  gpuprof::Say("out of memory; read less at a time with --rank, --report, --from and --to");
  return 1;
} catch (const std::exception& error) {
  gpuprof::Say(error.what());
  return 1;
}
