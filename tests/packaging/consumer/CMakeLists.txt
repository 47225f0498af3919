# A user's project. It fetches Kiln from KILN_URL, or else finds an installed one.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

if(KILN_URL)
  include(FetchContent)
  FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_URL} GIT_TAG main)
  FetchContent_MakeAvailable(kiln)
else()
  find_package(kiln 0.1 REQUIRED)
endif()

foreach(library kiln core kiln_static)
  add_executable(with_${library} first_program.c)
  target_compile_options(with_${library} PRIVATE -Wall -Wextra -Wpedantic -Werror)
  target_link_libraries(with_${library} PRIVATE kiln::${library})
endforeach()

if(NOT KILN_URL)
  foreach(library core_static kiln_static)
    add_library(plugin_${library} MODULE plugin.c)
    target_link_libraries(plugin_${library} PRIVATE kiln::${library})
  endforeach()
endif()
