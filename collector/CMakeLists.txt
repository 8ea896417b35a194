add_library(trace_format STATIC
  format/clock_map.cc format/file.cc format/frame_builder.cc format/framing.cc
  format/mapped_spool.cc format/spool_cleanup.cc format/spool_recovery.cc)
target_link_libraries(trace_format PUBLIC ${ZSTD_STATIC})

add_library(settings STATIC setting_values.cc settings.cc)

file(GLOB sources CONFIGURE_DEPENDS
  base/*.cc channel/*.cc files/*.cc flight_recorder/*.cc writer/*.cc)
add_library(collector STATIC ${sources})
target_compile_definitions(collector PUBLIC GPUPROF_VERSION="${PROJECT_VERSION}")
target_link_libraries(collector PUBLIC trace_format settings Threads::Threads)

# Hidden symbols are reached without indirection, and unused ones are dropped from the library.
foreach(target trace_format settings collector)
  target_compile_options(${target} PRIVATE -fvisibility=hidden -ffunction-sections -fdata-sections)
endforeach()

# The generated classes are for tests and benchmarks, never for the preloaded library.
if(NOT GPUPROF_TESTS OR GPUPROF_LIBRARY_ONLY)
  return()
endif()
find_package(Protobuf REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/format/trace.pb)
add_custom_command(OUTPUT ${generated}.cc ${generated}.h
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}
    ${CMAKE_CURRENT_SOURCE_DIR}/format/trace.proto
  DEPENDS format/trace.proto)
add_library(trace_proto STATIC ${generated}.cc)
target_include_directories(trace_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(trace_proto PUBLIC protobuf::libprotobuf-lite)
set_source_files_properties(flight_recorder/open_events.cc PROPERTIES COMPILE_OPTIONS -Werror=switch)
