find_package(nlohmann_json REQUIRED)

add_executable(viewer_tests
  chrome_test.cc damage_test.cc names_test.cc ops_test.cc pairing_test.cc reports_test.cc
  runs_test.cc stacks_test.cc stats_test.cc trace_builder.cc ../../fuzz/trace_reader_fuzzer.cc)
target_link_libraries(viewer_tests
  PRIVATE viewer trace_proto nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
