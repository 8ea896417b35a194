# What tools/bench needs, in build/benchmarks.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)

add_executable(generate-job generate_job.cc)
target_link_libraries(generate-job PRIVATE viewer settings trace_proto)
add_executable(stack-bytes stack_bytes.cc)
target_link_libraries(stack-bytes PRIVATE trace_format trace_proto)

add_executable(ranges work/ranges.cc)
target_link_libraries(ranges PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_library(launches MODULE work/launches.cc)
target_link_libraries(launches PRIVATE cuda_headers standin_driver)
add_library(empty_callbacks MODULE work/empty_callbacks.cc)
target_link_libraries(empty_callbacks PRIVATE cuda_headers standin_cupti)

add_custom_target(benchmark_tools
  DEPENDS generate-job stack-bytes ranges launches empty_callbacks gprof gpuprof gpu-replay standins)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(allreduce work/allreduce.cc)
  target_link_libraries(allreduce PRIVATE MPI::MPI_CXX)
  add_library(floor MODULE work/floor.cc)
  target_link_libraries(floor PRIVATE cuda_headers MPI::MPI_CXX)
  add_dependencies(benchmark_tools allreduce floor)
endif()
if(TARGET gpuprof-mpi)
  add_dependencies(benchmark_tools gpuprof-mpi)
endif()
