// What a stack says about its thread's state, beyond where that is.
#pragma once

#include "viewer-export/derive/activity.h"
#include "viewer-export/model/thread_state.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

struct StackTraits {
  // The thread waits for OpenMP, MPI or CUDA, whether it spins there or sleeps.
  State library_wait = State::kNone;
  bool has_user_code = false, has_python = false;
  bool is_in_cuda = false;
  bool is_start_up = false;        // It loads code, or starts or stops the interpreter or MPI.
  bool manages_processes = false;  // It starts one, or ends idle workers.
  bool pickles = false;  // For another process, or it passes multiprocessing's pickles on.
  bool does_io = false;  // It is in one of the C library's functions for files or sockets.
  // No library's code lies between the user's Python and the C library, as for `with lock:`.
  bool is_users_python = false;
  PythonWait python_wait = PythonWait::kNone;
  bool is_in_openmp = false;
  Name region;  // The site of the call into OpenMP, if the thread is not one of its workers.
  bool is_users_region = false;  // That call is in the user's code.
  StackActivity doing;
};

StackTraits TraitsOfStack(StackNames& stacks, StackId stack);

}  // namespace gpuprof
