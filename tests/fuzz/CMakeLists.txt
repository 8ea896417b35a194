# A build with sanitizers links these with libFuzzer. Only the fuzz preset also tells it the coverage
# of the libraries. Other builds just list their flags, for clang-tidy.
add_custom_target(fuzzers)

# add_fuzzer(NAME LIBRARIES... [SOURCES files...])
function(add_fuzzer name)
  cmake_parse_arguments(given "" "" SOURCES ${ARGN})
  set(target ${name}_fuzzer)
  if(GPUPROF_SANITIZE)
    list(TRANSFORM given_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
    add_executable(${target} ${target}.cc ${given_SOURCES})
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${target}.cc)
  endif()
  target_link_libraries(${target} PRIVATE ${given_UNPARSED_ARGUMENTS})
  add_dependencies(fuzzers ${target})
endfunction()

add_fuzzer(nvtx_payload collector cuda_headers SOURCES inject/nccl/payload.cc)
add_fuzzer(settings settings)
add_fuzzer(spool_reader trace_format)
add_fuzzer(trace_reader viewer)
add_fuzzer(unwind_table collector remote_unwind SOURCES
  inject/unwind/inferred_rule.cc inject/unwind/instruction_aarch64.cc
  inject/unwind/instruction_x86_64.cc inject/unwind/libunwind_step.cc inject/unwind/unwind_rule.cc
  inject/unwind/unwind_table.cc)
