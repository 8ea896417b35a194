# CMake's own CUDA support needs more of a toolkit than NVIDIA's Python packages hold.
# compile_with_nvcc(OUTPUT SOURCE [nvcc arguments...])
function(compile_with_nvcc output source)
  get_filename_component(source ${source} ABSOLUTE)
  get_filename_component(folder ${output} DIRECTORY)
  get_filename_component(name ${output} NAME)
  file(MAKE_DIRECTORY ${folder})
  set(depfile ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} DEPFILE ${depfile}
    COMMAND ${GPUPROF_CUDA_ROOT}/bin/nvcc -std=c++20 -O2 -g -I${PROJECT_SOURCE_DIR}
            -MD -MF ${depfile} -o ${output} ${source} ${ARGN}
    COMMAND_EXPAND_LISTS)
endfunction()
