# The tests that need only the core, for any target that CMAKE_CROSSCOMPILING_EMULATOR can run.
# tests/platforms/runner stands in for cmocka.

enable_testing()
set(runner ${PROJECT_SOURCE_DIR}/tests/platforms/runner)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(kiln_test_support STATIC ${support_sources})
target_include_directories(kiln_test_support PUBLIC tests ${runner})
target_compile_definitions(kiln_test_support PUBLIC KILN_TESTS_CORE_ONLY
  KILN_TEST_DATA="${PROJECT_SOURCE_DIR}/tests" KILN_BUILD_DIR="${PROJECT_BINARY_DIR}")
target_compile_options(kiln_test_support PUBLIC -Wno-missing-prototypes)
target_link_libraries(kiln_test_support PUBLIC kiln_core_static)
if(EMSCRIPTEN)
  target_link_options(kiln_test_support INTERFACE -O0 -sWASM_BIGINT -sSINGLE_FILE -sNODERAWFS
    -sALLOW_MEMORY_GROWTH -sEXIT_RUNTIME --pre-js=${runner}/node_environment.js)
endif()

# ctest lists these as not run.
set(disabled "")
if(NOT KILN_WITH_THREADS)
  list(APPEND disabled test_threads test_thread_pool test_thread_census test_races test_planning_time)
endif()
if(EMSCRIPTEN)
  list(APPEND disabled test_forked_device)
endif()
if(CMAKE_CROSSCOMPILING)
  list(APPEND disabled test_planning_time test_depthwise_speed) # they compare times
  set_property(SOURCE tests/cpu/test_thread_pool.c PROPERTY COMPILE_DEFINITIONS KILN_TESTS_EMULATED)
endif()

foreach(area ops library engine random nn cpu platforms/runner)
  string(MAKE_C_IDENTIFIER ${area}_tests target)
  file(GLOB sources CONFIGURE_DEPENDS tests/${area}/*.c tests/${area}/ops/*.c)
  file(GLOB programs tests/${area}/test_*.c)
  set(entries "")
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_test(NAME ${name} COMMAND ${target} ${name})
    set_tests_properties(${name} PROPERTIES LABELS ${area} TIMEOUT 1800)
    if(name IN_LIST disabled)
      set_tests_properties(${name} PROPERTIES DISABLED ON)
      list(REMOVE_ITEM sources ${source})
    else()
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS main=main_of_${name})
      string(APPEND entries " X(${name})")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT generated/${target}/programs.h CONTENT "#define PROGRAMS(X)${entries}\n")
  add_executable(${target} ${sources} ${runner}/runner.c)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated/${target})
  target_link_libraries(${target} PRIVATE kiln_test_support)
endforeach()
