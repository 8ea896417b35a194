find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS gpuprof/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
file(GLOB shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/inject/detect/*.cc)
add_library(commands OBJECT ${sources} ${shared})
set_source_files_properties(gpuprof/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS GPUPROF_VERSION="${PROJECT_VERSION}")
target_link_libraries(commands PUBLIC viewer settings PRIVATE CLI11::CLI11 ${CMAKE_DL_LIBS})
precompile_headers(commands <filesystem> <fmt/core.h> <map> <set>)

add_executable(gpuprof gpuprof/main.cc)
target_link_libraries(gpuprof PRIVATE commands)

option(GPUPROF_MPI "Build gpuprof-mpi" ON)
if(GPUPROF_MPI AND NOT GPUPROF_SANITIZE)
  add_executable(gpuprof-mpi gpuprof-mpi/main.cc gpuprof-mpi/mpi_library.cc)
  target_link_libraries(gpuprof-mpi PRIVATE commands ${CMAKE_DL_LIBS})
endif()

if(GPUPROF_TESTS AND NOT GPUPROF_SANITIZE)
  add_subdirectory(benchmarks)
endif()

# `gpuprof prepare` compiles the shape shim on the user's machine, so it carries the source.
set(shim ${PROJECT_SOURCE_DIR}/inject/torch/shim/shapes.cc)
file(READ ${shim} shim_source)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shim})
configure_file(gpuprof/shim_source.h.in generated/tools/gpuprof/shim_source.h @ONLY)
target_include_directories(commands SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
