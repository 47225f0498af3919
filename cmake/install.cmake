# Installs the libraries, headers, kiln command, manual and examples, and the files for pkg-config
# and find_package. Those name their paths relative to themselves, so the prefix can be chosen at
# install time.

include(CMakePackageConfigHelpers)

set(libraries kiln_core_static)
if(can_share)
  list(APPEND libraries kiln_core)
endif()
if(NOT KILN_CORE_ONLY)
  list(APPEND libraries kiln kiln_static)
endif()
install(TARGETS ${libraries} EXPORT kiln)
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
if(NOT KILN_CORE_ONLY)
  install(DIRECTORY docs TYPE DOC PATTERN Doxyfile EXCLUDE)
  install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/kiln)
endif()
if(KILN_WGPU_LIBRARY)
  file(REAL_PATH ${KILN_WGPU_LIBRARY} wgpu_file)
  get_filename_component(wgpu_name ${KILN_WGPU_LIBRARY} NAME)
  install(FILES ${wgpu_file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln RENAME ${wgpu_name})
endif()

if(TARGET kiln_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(kiln_cli PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${bin_to_lib}")
  install(TARGETS kiln_cli)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
install(EXPORT kiln NAMESPACE kiln:: FILE kiln-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${package_folder})

function(kiln_install_pkg_config name description private_links)
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN private_links " " private_links)
  configure_file(cmake/kiln.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader_links)
if(core_links)
  set(core_flags -pthread ${loader_links})
endif()
kiln_install_pkg_config(kiln-core "Kiln's tensors, autodiff, layers and optimizers"
  "${core_flags}")
if(NOT KILN_CORE_ONLY)
  kiln_install_pkg_config(kiln "${PROJECT_DESCRIPTION}"
    "${KILN_LINKED_LDFLAGS};-pthread;${loader_links}")
endif()
