# For tools/test-stacks alone.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(check_inference MODULE EXCLUDE_FROM_ALL check_inference.cc)
  target_link_libraries(check_inference PRIVATE inject_parts)
  target_link_options(check_inference PRIVATE LINKER:--exclude-libs=ALL,-z,now,--gc-sections)
  target_compile_options(check_inference PRIVATE -fvisibility=hidden)
endif()
