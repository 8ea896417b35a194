# libgprof.so with another list of sources.
add_library(test_sources MODULE test_sources.cc)
target_link_libraries(test_sources PRIVATE inject_objects)
target_compile_options(test_sources PRIVATE -fvisibility=hidden)
set_target_properties(test_sources PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(inject_tests
  buffer_pool_test.cc call_table_test.cc gpu_clock_test.cc inferred_rule_test.cc
  known_walks_test.cc memory_calls_test.cc pace_test.cc
  source_hooks_test.cc unwinder_test.cc wakers_test.cc)
target_link_libraries(inject_tests PRIVATE inject_parts GTest::gtest_main)
add_dependencies(inject_tests test_sources)
set_source_files_properties(source_hooks_test.cc PROPERTIES
  COMPILE_DEFINITIONS TEST_SOURCES="${CMAKE_CURRENT_BINARY_DIR}/libtest_sources.so")
