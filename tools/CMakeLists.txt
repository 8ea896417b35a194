find_package(CLI11 REQUIRED)

add_executable(gpuprof
  gpuprof/child.cc gpuprof/command_line.cc gpuprof/convert.cc gpuprof/input.cc gpuprof/main.cc
  gpuprof/messages.cc gpuprof/pack.cc gpuprof/record.cc gpuprof/table_options.cc gpuprof/tables.cc)
set_source_files_properties(gpuprof/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS GPUPROF_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpuprof PRIVATE viewer settings CLI11::CLI11)
