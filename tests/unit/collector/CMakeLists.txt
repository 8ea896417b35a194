add_executable(collector_tests
  clock_map_test.cc flight_recorder_test.cc incident_board_test.cc recorder_test.cc
  redaction_test.cc schema_test.cc settings_test.cc slow_ranges_test.cc spool_test.cc)
target_link_libraries(collector_tests PRIVATE collector trace_proto GTest::gtest_main)
set_source_files_properties(schema_test.cc PROPERTIES
  COMPILE_DEFINITIONS FORMAT_FOLDER="${PROJECT_SOURCE_DIR}/collector/format")
