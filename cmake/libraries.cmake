# libkiln-core and libkiln, shared and static, from objects that are compiled once.
# libkiln holds the core too, so a program links one of the two.

include(GNUInstallDirs)
get_property(can_share GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)

function(kiln_glob_sources result)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/src/base/system/[^/]*$")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Adds the targets `name` and `name`_static, known outside as kiln::`alias` and
# kiln::`alias`_static.
function(kiln_add_library name alias)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "OBJECTS;LINK")
  list(TRANSFORM arg_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  string(REPLACE "_" "-" file_name ${name})
  add_library(${name}_static STATIC ${arg_OBJECTS})
  if(can_share)
    add_library(${name} SHARED ${arg_OBJECTS})
  endif()
  foreach(suffix "" _static)
    set(target ${name}${suffix})
    if(NOT TARGET ${target})
      continue()
    endif()
    add_library(kiln::${alias}${suffix} ALIAS ${target})
    set_target_properties(${target} PROPERTIES
      OUTPUT_NAME ${file_name} EXPORT_NAME ${alias}${suffix})
    target_include_directories(${target} INTERFACE
      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    target_compile_features(${target} INTERFACE c_std_11)
    target_link_libraries(${target} PUBLIC m PRIVATE ${arg_LINK})
    if(NOT KILN_INSTALL)
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
  endforeach()
  if(NOT can_share)
    return()
  endif()

  # Option structs grow with minor versions, so the soname holds the minor version too.
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(NOT APPLE AND NOT WIN32)
    # nodelete: worker threads and thread-exit handlers outlive a dlclose.
    target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete
      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
    if(NOT KILN_SANITIZE)
      target_link_options(${name} PRIVATE LINKER:--no-undefined)
    endif()
  endif()
endfunction()

kiln_glob_sources(core_sources base kernel graph compile runtime tensor ops autodiff
                  nn optim)
include(cmake/system.cmake)
add_library(kiln_core_objects OBJECT ${core_sources})
include(cmake/cpu.cmake OPTIONAL)
set(absent_backends "")
if(KILN_WITH_GPU)
  kiln_glob_sources(tuner_sources backend/tune)
  target_sources(kiln_core_objects PRIVATE ${tuner_sources})
  include(cmake/webgpu.cmake)
  include(cmake/cuda.cmake)
else()
  set(absent_backends KN_WITHOUT_GPU KN_WITHOUT_CUDA KN_WITHOUT_WEBGPU)
endif()
if(absent_backends)
  target_sources(kiln_core_objects PRIVATE src/backend/absent.c)
  set_property(SOURCE src/backend/absent.c PROPERTY COMPILE_DEFINITIONS ${absent_backends})
endif()
kiln_add_library(kiln_core core OBJECTS kiln_core_objects LINK ${core_links})

if(NOT KILN_CORE_ONLY)
  find_package(PkgConfig REQUIRED)
  set(linked_packages jansson zlib libpng libjpeg sndfile ncursesw)
  pkg_check_modules(KILN_LINKED QUIET ${linked_packages} libcurl)
  # These and what they pull in add 5 ms to a process's start, so they are loaded on first use.
  set(loaded_packages libcurl libzip libutf8proc libwebpdemux libtiff-4)
  pkg_check_modules(KILN_LOADED QUIET ${loaded_packages})
  find_path(KILN_STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
  if(NOT KILN_LINKED_FOUND OR NOT KILN_LOADED_FOUND OR NOT KILN_STB_INCLUDE_DIR)
    string(JOIN ", " names ${linked_packages} ${loaded_packages})
    message(FATAL_ERROR "libkiln needs the development files of ${names} and stb. "
      "Run ${PROJECT_SOURCE_DIR}/scripts/dependencies.sh to install what is missing, "
      "or set KILN_CORE_ONLY=ON to build only libkiln-core.")
  endif()

  kiln_glob_sources(full_sources io config weights hub data distributed onnx train)
  add_library(kiln_objects OBJECT ${full_sources})
  target_include_directories(kiln_objects SYSTEM PRIVATE
    ${KILN_LINKED_INCLUDE_DIRS} ${KILN_LOADED_INCLUDE_DIRS} ${KILN_STB_INCLUDE_DIR})
  kiln_add_library(kiln kiln OBJECTS kiln_core_objects kiln_objects
    LINK ${KILN_LINKED_LINK_LIBRARIES} ${core_links})
  if(NOT KILN_INSTALL)
    set_target_properties(kiln_objects PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()
