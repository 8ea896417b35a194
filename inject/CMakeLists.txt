# The parts without hooks are a library of their own, so that unit tests can link them.
add_library(inject_parts STATIC
  cuda/call_table.cc cuda/gpu_clock.cc cuda/memory_calls.cc process/launchers.cc
  unwind/known_walks.cc unwind/modules.cc unwind/step_rule.cc unwind/unwind_table.cc
  unwind/unwinder.cc)
target_link_libraries(inject_parts PUBLIC collector cuda_headers ${CMAKE_DL_LIBS})

set(mpi_sources
  mpi/call.cc mpi/collectives.cc mpi/communicators.cc mpi/hooks.cc mpi/library.cc mpi/lookup.cc
  mpi/mpi_source.cc mpi/point_to_point.cc mpi/polls.cc mpi/requests.cc)

add_library(gprof SHARED
  ${mpi_sources} process/rank_correction.cc
  hook.cc imports.cc private_heap.cc
  cuda/api_calls.cc cuda/buffer_pool.cc cuda/cuda_source.cc cuda/cupti_library.cc cuda/flusher.cc
  cuda/detacher.cc cuda/gpu_records.cc
  nvtx/held_ranges.cc nvtx/injection.cc nvtx/names.cc nvtx/nccl.cc nvtx/nccl_payload.cc
  nvtx/ranges.cc nvtx/string_store.cc
  process/capture.cc process/request_watcher.cc
  process/ending_hooks.cc process/fork_hooks.cc process/plan.cc process/session.cc
  process/sources.cc process/step_aside_hooks.cc process/supervisor.cc process/thread_hooks.cc
  process/threads.cc
  python/fingerprints.cc python/frame_reader.cc python/layout.cc python/line_table.cc
  python/merged_stack.cc python/process_name.cc
  sampler/cpu_timers.cc sampler/sample_signal.cc sampler/sampler.cc
  torch/allocations.cc torch/operators.cc torch/torch_source.cc
  unwind/dlclose_hook.cc
  waits/blocked_threads.cc waits/os_call_hooks.cc waits/os_calls.cc)
target_link_libraries(gprof PRIVATE inject_parts)

# The version that programs ask of pthread_cond_wait: see exports.map.in.
set(first_version GLIBC_2.3.2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(first_version GLIBC_2.17)
endif()
configure_file(exports.map.in exports.map @ONLY)
set_source_files_properties(hook.cc mpi/hooks.cc PROPERTIES
  COMPILE_DEFINITIONS GPROF_FIRST_VERSION="${first_version}")

target_link_options(gprof PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free
  LINKER:--exclude-libs=ALL,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
  # Lazy binding is not async-signal-safe, and NVTX closes the libraries that it opens.
  LINKER:-z,now,-z,nodelete,-z,defs,-z,noexecstack,--gc-sections,--build-id,-Bsymbolic-functions)
set_target_properties(gprof PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)

foreach(target inject_parts gprof)
  target_compile_options(${target} PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
endforeach()

# The program's exceptions and thread cancellation pass through these hooks, under its own unwinder,
# which cannot run cleanups that belong to our private C++ runtime.
set_source_files_properties(
  process/ending_hooks.cc process/fork_hooks.cc process/step_aside_hooks.cc process/thread_hooks.cc
  sampler/sample_signal.cc unwind/dlclose_hook.cc waits/os_call_hooks.cc
  torch/allocations.cc ${mpi_sources}
  PROPERTIES COMPILE_OPTIONS -fno-exceptions)
