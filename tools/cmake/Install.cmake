# PREFIX/bin/gpuprof finds PREFIX/lib/libgprof.so by its own path, so `lib` is never `lib64`.
set(bin bin)
set(prefix .)
set(python lib/python)
if(SKBUILD)  # pip puts the first two of these parts of a wheel in the environment's prefix.
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(prefix ${SKBUILD_DATA_DIR})
  set(python ${SKBUILD_PLATLIB_DIR})
endif()
set(documents ${prefix}/share/doc/gpuprof)

install(TARGETS gprof LIBRARY DESTINATION ${prefix}/lib)
if(TARGET gpuprof)
  install(TARGETS gpuprof RUNTIME DESTINATION ${bin})
  install(DIRECTORY tools/python/gpuprof DESTINATION ${python} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY tools/example/demo DESTINATION ${prefix}/share/gpuprof
    PATTERN __pycache__ EXCLUDE)
  # The build folder is laid out as a prefix too.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib ${PROJECT_BINARY_DIR}/share/gpuprof)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tools/python ${PROJECT_BINARY_DIR}/lib/python SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tools/example/demo
    ${PROJECT_BINARY_DIR}/share/gpuprof/demo SYMBOLIC)
endif()
if(TARGET gpuprof-mpi)  # `tools/build gprof gpuprof` leaves it out.
  install(TARGETS gpuprof-mpi RUNTIME DESTINATION ${bin} OPTIONAL)
endif()
install(FILES LICENSE README.md DESTINATION ${documents})
install(FILES ${LIBUNWIND_LICENSE} DESTINATION ${documents}/licenses/libunwind)
install(DIRECTORY docs DESTINATION ${documents})
install(DIRECTORY ${GPUPROF_DEPS}/web/licenses/ DESTINATION ${documents}/licenses/web OPTIONAL)

if(GPUPROF_BUNDLE_FROM)
  # An RPATH comes before LD_LIBRARY_PATH, where a cluster may keep older copies. A RUNPATH does not.
  set(commands gpuprof)
  if(TARGET gpuprof-mpi)
    list(APPEND commands gpuprof-mpi)
  endif()
  foreach(command IN LISTS commands)
    set_target_properties(${command} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/gpuprof)
    target_link_options(${command} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  set_target_properties(${commands} gprof PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF)
  # Under the names that the loader asks for, since a wheel cannot hold links.
  foreach(name IN ITEMS
      libbz2.so.1.0 libdw.so.1 libelf.so.1 liblzma.so.5 libsqlite3.so.0 libz.so.1 libzstd.so.1)
    file(REAL_PATH ${GPUPROF_BUNDLE_FROM}/lib/${name} file)
    install(PROGRAMS ${file} DESTINATION ${prefix}/lib/gpuprof RENAME ${name})
  endforeach()
  install(DIRECTORY ${GPUPROF_DEPS}/licenses DESTINATION ${documents})
  install(FILES tools/cmake/release/NOTICE DESTINATION ${documents}/licenses)
endif()
