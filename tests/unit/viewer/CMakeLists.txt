file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(viewer_tests ${sources} ../../fuzz/trace_reader_fuzzer.cc)
target_link_libraries(viewer_tests PRIVATE viewer trace_proto GTest::gmock GTest::gtest_main)
target_compile_definitions(viewer_tests PRIVATE XXH_INLINE_ALL)
target_compile_options(viewer_tests PRIVATE -O0)  # The time goes into compiling them, not running them.
precompile_headers(viewer_tests <filesystem> <fmt/core.h> <gmock/gmock.h> <random>)
