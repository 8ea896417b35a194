set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_FOUND)
  return()
endif()
find_library(CUDART_STATIC libcudart_static.a REQUIRED NO_DEFAULT_PATH
  PATHS ${GPUPROF_CUDA_ROOT}/lib64 ${GPUPROF_CUDA_ROOT}/lib)

set(gpu_object ${CMAKE_CURRENT_BINARY_DIR}/heat_gpu.o)
compile_with_nvcc(${gpu_object} heat_gpu.cu -c -Xcompiler=-fPIC)
add_executable(heat heat.cc ${gpu_object})
target_compile_options(heat PRIVATE -g)
target_link_libraries(heat PRIVATE
  cuda_headers MPI::MPI_CXX ${CUDART_STATIC} Threads::Threads rt ${CMAKE_DL_LIBS})
set_target_properties(heat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/example)
