#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/program.h"

int main(int argc, char** argv) {
  const gpuprof::Outcome outcome = gpuprof::RunProgram(argc, argv, gpuprof::Team::Alone());
  if (!outcome.error.empty()) gpuprof::Say(outcome.error);
  return outcome.status;
}
