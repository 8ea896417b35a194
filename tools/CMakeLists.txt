find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS gpuprof/*.cc)
add_executable(gpuprof ${sources})
set_source_files_properties(gpuprof/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS GPUPROF_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpuprof PRIVATE viewer settings CLI11::CLI11)

# `gpuprof prepare` compiles the shape shim on the user's machine, so it carries the source.
set(shim ${PROJECT_SOURCE_DIR}/inject/torch/shim/shapes.cc)
file(READ ${shim} shim_source)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shim})
configure_file(gpuprof/shim_source.h.in generated/tools/gpuprof/shim_source.h @ONLY)
target_include_directories(gpuprof SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
