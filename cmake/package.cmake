# A tarball and a Debian package of what install.cmake installs: `make package`.

set(CPACK_GENERATOR TGZ)
find_program(KILN_SHLIBDEPS dpkg-shlibdeps)
if(KILN_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_VENDOR "The Kiln project")
set(CPACK_PACKAGE_CONTACT "The Kiln project")
set(CPACK_PACKAGE_FILE_NAME
  kiln-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Libraries, headers, the kiln command, the manual and the examples.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# These are loaded on first use, so dpkg-shlibdeps does not see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libzip4 | libzip4t64 | libzip5, libcurl4, \
libutf8proc2 | libutf8proc3, libwebpdemux2, libtiff6")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | c-compiler, libc6-dev, pkg-config, libvulkan1")
include(CPack)
