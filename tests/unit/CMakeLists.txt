add_subdirectory(collector)
add_subdirectory(viewer)
