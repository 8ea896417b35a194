# The parts without hooks are a library of their own, so that unit tests can link them.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unwind/*.cc)
list(APPEND parts
  accounting/pace.cc
  cuda/buffer_pool.cc cuda/call_parameters.cc cuda/call_table.cc cuda/gpu_clock.cc
  cuda/memory_calls.cc)
add_library(inject_parts STATIC ${parts})
target_link_libraries(inject_parts PUBLIC collector cuda_headers ${CMAKE_DL_LIBS} PRIVATE remote_unwind)

# Everything else but the list of sources, which a test replaces with its own. The pattern leaves
# out torch/shim, which is compiled on the user's machine.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cc)
list(REMOVE_ITEM sources ${parts} lifecycle/source_list.cc)
add_library(inject_objects OBJECT ${sources})
target_link_libraries(inject_objects PUBLIC inject_parts)

# The version that programs ask of pthread_cond_wait: see exports.map.in.
set(first_version GLIBC_2.3.2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(first_version GLIBC_2.17)
endif()
configure_file(linking/exports.map.in exports.map @ONLY)
set_source_files_properties(linking/hook.cc mpi/hooks.cc PROPERTIES
  COMPILE_DEFINITIONS GPROF_FIRST_VERSION="${first_version}")

target_link_options(inject_objects INTERFACE -static-libstdc++ -static-libgcc
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free
  LINKER:--exclude-libs=ALL,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
  # Lazy binding is not async-signal-safe, and NVTX closes the libraries that it opens.
  LINKER:-z,now,-z,nodelete,-z,defs,-z,noexecstack,--gc-sections,--build-id,-Bsymbolic-functions)
set_target_properties(inject_objects PROPERTIES
  INTERFACE_LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)

add_library(gprof SHARED lifecycle/source_list.cc)
target_link_libraries(gprof PRIVATE inject_objects)

foreach(target inject_parts inject_objects gprof)
  target_compile_options(${target} PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
endforeach()

# The program's exceptions and thread cancellation pass through these hooks, under its own unwinder,
# which cannot run cleanups that belong to our private C++ runtime.
file(GLOB hooks CONFIGURE_DEPENDS */*_hooks.cc mpi/*.cc)
set_source_files_properties(${hooks} sampler/sample_signal.cc sampler/signal_mask.cc
  sampler/signal_stack.cc torch/allocations.cc waits/polls.cc
  PROPERTIES COMPILE_OPTIONS -fno-exceptions)
