# Programs for the end-to-end tests to profile, in build/programs.
set(programs ${PROJECT_BINARY_DIR}/programs)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${programs})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${programs})
add_custom_target(programs ALL)

function(add_program source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -g -fomit-frame-pointer)
  target_link_libraries(${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
  add_dependencies(programs ${name})
endfunction()

foreach(source IN ITEMS nvtx_from_c.c nvtx_scenarios.cc cpu_scenarios.cc ending_scenarios.cc
    frame_scenarios.cc)
  add_program(${source})
endforeach()
if(GPUPROF_LIBRARY_ONLY)  # Those above are all that run under emulation.
  return()
endif()

foreach(source IN ITEMS
    timed_scenarios.cc restrict.cc signal_scenarios.cc resource_scenarios.cc stack_scenarios.cc
    c_host.c own_allocator.c wait_scenarios.cc capture_interleavings.cc soak_target.cc
    slow_clock.cc storage_scenarios.cc)
  add_program(${source})
endforeach()
add_program(wall_scenarios.cc -fopenmp)
target_compile_options(wall_scenarios PRIVATE -fopenmp)
target_compile_options(own_allocator PRIVATE -fno-builtin)
add_executable(wait_scenarios_unoptimised wait_scenarios.cc)
target_compile_options(wait_scenarios_unoptimised PRIVATE -O0 -g)
target_link_libraries(wait_scenarios_unoptimised PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(wait_scenarios_unoptimised PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(programs wait_scenarios_unoptimised)
find_library(SHARED_ZSTD zstd REQUIRED)
find_library(SHARED_LIBUNWIND unwind REQUIRED)
add_program(library_host.cc trace_proto ${SHARED_ZSTD} ${SHARED_LIBUNWIND})
add_program(memory_scenarios.cc standin_runtime standin_driver)
add_library(fake_nccl SHARED fake_nccl.cc)
target_compile_options(fake_nccl PRIVATE -g)
target_link_libraries(fake_nccl PRIVATE cuda_headers standin_driver Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(fake_nccl PROPERTIES BUILD_RPATH $ORIGIN)
add_program(nccl_scenarios.cc fake_nccl standin_driver)
add_executable(memory_scenarios_per_thread memory_scenarios.cc)
target_compile_definitions(memory_scenarios_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
target_compile_options(memory_scenarios_per_thread PRIVATE -g)
target_link_libraries(memory_scenarios_per_thread
  PRIVATE cuda_headers standin_runtime standin_driver ${CMAKE_DL_LIBS})
set_target_properties(memory_scenarios_per_thread PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(programs memory_scenarios_per_thread)

function(add_loadable name source)
  add_library(${name} MODULE ${source})
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -g)
  target_link_libraries(${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(programs ${name})
endfunction()

add_loadable(first_plugin plugin.cc PLUGIN_WORK=InFirstPlugin PLUGIN_FRAME_BYTES=200)
add_loadable(second_plugin plugin.cc PLUGIN_WORK=InSecondPlugin PLUGIN_FRAME_BYTES=600)
add_loadable(early_library early_library.cc)
add_loadable(storage_faults storage_faults.c)
add_loadable(nccl_site_plugin nccl_site_plugin.c)
add_loadable(opening_client cupti_client.cc)
add_loadable(linked_client cupti_client.cc LINKED)
target_link_libraries(linked_client PRIVATE standin_cupti)
set_target_properties(linked_client PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

compile_with_nvcc(${programs}/cuda_scenarios cuda_scenarios.cu -cudart shared)
compile_with_nvcc(${programs}/libcuda_library.so cuda_library.cu -cudart shared -shared
  -Xcompiler=-fPIC)
compile_with_nvcc(${programs}/capture_script capture_script.cu -cudart shared)
compile_with_nvcc(${programs}/graph_scenarios graph_scenarios.cu -cudart shared)
set(outputs ${programs}/graph_scenarios
  ${programs}/capture_script ${programs}/cuda_scenarios ${programs}/libcuda_library.so)

add_program(mpi_lookalikes.c)
add_loadable(mpi_stubs mpi_lookalikes.c STUBS)
add_loadable(mpi_unknown mpi_lookalikes.c STUBS PROFILING)
add_loadable(mpi_stub_user mpi_lookalikes.c)
target_link_options(mpi_stub_user PRIVATE LINKER:--no-as-needed $<TARGET_FILE:mpi_stubs>)
add_dependencies(mpi_stub_user mpi_stubs)
foreach(target IN ITEMS mpi_stubs mpi_unknown)
  target_compile_options(${target} PRIVATE -Wno-unused-parameter)
endforeach()

function(compile_with_mpi compiler output source)
  find_program(WRAPPER_${compiler} ${compiler})
  if(WRAPPER_${compiler})
    add_custom_command(OUTPUT ${programs}/${output} DEPENDS ${source}
      COMMAND ${WRAPPER_${compiler}} -O2 -g ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${ARGN}
              -o ${programs}/${output})
    set(mpi_outputs ${mpi_outputs} ${programs}/${output} PARENT_SCOPE)
  endif()
endfunction()
foreach(mpi IN ITEMS openmpi mpich)
  foreach(name IN ITEMS mpi_absent mpi_late mpi_ranks)
    compile_with_mpi(mpicc.${mpi} ${name}_${mpi} ${name}.c -isystem ${GPUPROF_CUDA_ROOT}/include
      -rdynamic -pthread -ldl)
  endforeach()
  # GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
  compile_with_mpi(mpicc.${mpi} mpi_scenarios_${mpi} mpi_scenarios.c -pthread -Wno-stringop-overflow
    -isystem ${GPUPROF_CUDA_ROOT}/include -ldl)
  compile_with_mpi(mpicc.${mpi} mpi_operations_${mpi} mpi_operations.c -Wno-stringop-overflow)
  compile_with_mpi(mpicc.${mpi} libmpi_tool_${mpi}.so mpi_lookalikes.c -DTOOL -shared -fPIC)
  foreach(name IN ITEMS mpi_fortran mpi_fortran_windows)
    compile_with_mpi(mpifort.${mpi} ${name}_${mpi} ${name}.F90 -ffree-line-length-none)
  endforeach()
endforeach()
add_custom_target(mpi_call_programs DEPENDS ${mpi_outputs})
add_dependencies(programs mpi_call_programs)

add_custom_target(compiled_programs DEPENDS ${outputs})
add_dependencies(programs compiled_programs)
