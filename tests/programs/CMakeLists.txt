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

foreach(source IN ITEMS
    nvtx_from_c.c nvtx_scenarios.cc cpu_scenarios.cc timed_scenarios.cc restrict.cc)
  add_program(${source})
endforeach()

compile_with_nvcc(${programs}/cuda_scenarios cuda_scenarios.cu -cudart shared)
set(outputs ${programs}/cuda_scenarios)

foreach(mpi IN ITEMS openmpi mpich)
  find_program(MPICC_${mpi} mpicc.${mpi})
  if(MPICC_${mpi})
    add_custom_command(OUTPUT ${programs}/mpi_ranks_${mpi} DEPENDS mpi_ranks.c
      COMMAND ${MPICC_${mpi}} -O2 -g -isystem ${GPUPROF_CUDA_ROOT}/include
              ${CMAKE_CURRENT_SOURCE_DIR}/mpi_ranks.c -o ${programs}/mpi_ranks_${mpi} -ldl)
    list(APPEND outputs ${programs}/mpi_ranks_${mpi})
  endif()
endforeach()
add_custom_target(compiled_programs DEPENDS ${outputs})
add_dependencies(programs compiled_programs)
