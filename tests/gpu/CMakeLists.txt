# The GPU suite compiles its programs where it runs. Here they are only proved to compile.
set(folder ${PROJECT_BINARY_DIR}/gpu)
foreach(program IN ITEMS blocked experiments known_work launch_cost)
  compile_with_nvcc(${folder}/${program}.o programs/${program}.cu -c)
  list(APPEND objects ${folder}/${program}.o)
endforeach()

add_library(probe SHARED probe.cc)
target_link_libraries(probe PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(probe PRIVATE -static-libstdc++ -static-libgcc "LINKER:--exclude-libs,ALL")
set_target_properties(probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})

add_custom_target(gpu_programs ALL DEPENDS ${objects} probe)
