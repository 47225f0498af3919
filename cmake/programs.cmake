# Builds the kiln command, the benchmarks and the examples, each as a user's program would be built.

function(kiln_add_program target path)
  get_filename_component(folder ${PROJECT_BINARY_DIR}/${path} DIRECTORY)
  get_filename_component(name ${path} NAME)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
  # Like a user's program, it sees only the public headers and the shared library.
  set_target_properties(${target} PROPERTIES INCLUDE_DIRECTORIES "")
  target_link_libraries(${target} PRIVATE kiln Threads::Threads)
endfunction()

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
kiln_add_program(kiln_cli kiln ${cli_sources})
target_include_directories(kiln_cli SYSTEM PRIVATE ${KILN_LINKED_INCLUDE_DIRS})
target_link_libraries(kiln_cli PRIVATE ${KILN_LINKED_LINK_LIBRARIES})

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c bench/modes/*.c bench/twins/*.c)
kiln_add_program(kiln-bench kiln-bench ${bench_sources})
kiln_add_program(kiln-sweep kiln-sweep bench/sweep/main.c bench/sweep/layers.c bench/timing.c)
kiln_add_program(kiln-zoo kiln-zoo bench/zoo/main.c bench/timing.c)

# examples/NAME.c, or the sources in examples/NAME/, become examples/NAME.
file(GLOB example_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/examples
  examples/*.c examples/*/*.c)
list(TRANSFORM example_sources REPLACE "[/.].*" "" OUTPUT_VARIABLE examples)
list(REMOVE_DUPLICATES examples)
pkg_check_modules(KILN_TOKENIZER QUIET IMPORTED_TARGET libpcre2-8 jansson)
if(NOT KILN_TOKENIZER_FOUND)
  message(STATUS "PCRE2 was not found, so examples/gpt2 is left out")
  list(REMOVE_ITEM examples gpt2)
endif()
list(REMOVE_ITEM examples embedded) # it needs trained weights, and builds itself
foreach(name ${examples})
  file(GLOB sources examples/${name}.c examples/${name}/*.c)
  kiln_add_program(example_${name} examples/${name} ${sources})
  target_compile_definitions(example_${name} PRIVATE
    KILN_EXAMPLE_DATA="${PROJECT_SOURCE_DIR}/examples/data")
endforeach()
if(KILN_TOKENIZER_FOUND)
  target_link_libraries(example_gpt2 PRIVATE PkgConfig::KILN_TOKENIZER)
endif()
