// Every event source. A new one needs a line here.

#include "inject/accounting/thread_account.h"
#include "inject/cuda/cuda_source.h"
#include "inject/distributed/distributed_source.h"
#include "inject/mpi/mpi_source.h"
#include "inject/nvtx/injection.h"
#include "inject/python/interpreter.h"
#include "inject/python/process_name.h"
#include "inject/python/thread_names.h"
#include "inject/sampler/blocked_threads.h"
#include "inject/sampler/sampler.h"
#include "inject/sampler/short_processes.h"
#include "inject/sampler/unseen_threads.h"
#include "inject/session/upcalls.h"
#include "inject/torch/torch_source.h"
#include "inject/waits/await_hooks.h"
#include "inject/waits/os_calls.h"
#include "inject/waits/polls.h"

namespace gpuprof {

std::span<const SourceHooks* const> AllSources() {
  static constexpr const SourceHooks* kSources[] = {
      &kUnseenThreadHooks,   // cpu: threads that bypass our hooks; it must stop before the sampler
      &kBlockedThreadHooks,  // cpu: threads that are blocked; likewise
      &kAccountHooks,        // cpu: what samples and waits share
      &kSamplerHooks,        // cpu: samples
      &kNvtxHooks,           // nvtx, and NCCL through its ranges
      &kCudaHooks,           // cuda, cuda-all
      &python::kInterpreterHooks,  // python: frames in stacks
      &kShortProcessHooks,         // cpu: processes too short for a trace
      &kOsCallHooks,               // osrt, and cpu's waits
      &kProcessNameHooks,          // python: names of worker processes
      &python::kThreadNameHooks,   // python: names of threads
      &kAwaitHooks,                // python: where tasks await
      &kTorchHooks,                // torch, shapes, memory
      &distributed::kHooks,        // distributed
      &kMpiHooks,                  // mpi
      &kPollHooks,                 // cuda, mpi and distributed: polls that found nothing
  };
  return kSources;
}

}  // namespace gpuprof
