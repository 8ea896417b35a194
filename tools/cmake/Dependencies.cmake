# Third-party code. tools/build puts what the system lacks in GPUPROF_DEPS.
set(GPUPROF_DEPS ${PROJECT_SOURCE_DIR}/build/deps CACHE PATH "Dependencies fetched by tools/build")
set(GPUPROF_CUDA_ROOT ${GPUPROF_DEPS}/cuda CACHE PATH "A CUDA Toolkit, with CUPTI and NVTX")

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_path(PROTOZERO_INCLUDE protozero/pbf_writer.hpp REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_library(ZSTD_STATIC libzstd.a REQUIRED)

find_path(CUPTI_INCLUDE cupti.h REQUIRED NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  PATHS ${GPUPROF_CUDA_ROOT}/include ${GPUPROF_CUDA_ROOT}/extras/CUPTI/include)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${GPUPROF_CUDA_ROOT}/include ${CUPTI_INCLUDE})

if(GPUPROF_BUNDLE_FROM)
  include(${CMAKE_CURRENT_LIST_DIR}/ReleaseLibraries.cmake)
endif()
