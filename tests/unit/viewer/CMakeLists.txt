find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(viewer_tests ${sources} ../../fuzz/trace_reader_fuzzer.cc)
target_link_libraries(viewer_tests
  PRIVATE viewer trace_proto nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
