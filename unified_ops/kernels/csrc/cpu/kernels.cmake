# Compiles the kernels in each family's folder once for each instruction set, into libunified_ops.so.

set(isa_flags_file ${CMAKE_CURRENT_LIST_DIR}/../isa_flags.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${isa_flags_file})
file(READ ${isa_flags_file} isa_flags)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*/*.cpp)

# Sets `result` to the list of flags at the given keys of isa_flags.json.
function(read_isa_flags result)
  string(JSON array GET "${isa_flags}" ${ARGN})
  string(REGEX MATCHALL "-[^\"]+" flags "${array}")
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(machine x86_64)
  set(instruction_sets baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(machine aarch64)
  set(instruction_sets baseline)
else()
  message(FATAL_ERROR "unified_ops builds on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

# ccache does not cache what uses a precompiled header. Before GCC 12, such a header fails to load
# if its address is taken.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  set(precompiles_headers ON)
endif()

# Attention has many short loops, and its speed would otherwise vary by 15% with where they land.
if(machine STREQUAL "x86_64")
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/attention/attention.cpp
                              PROPERTIES COMPILE_OPTIONS -falign-loops=32)
endif()

read_isa_flags(common_flags common)
foreach(isa IN LISTS instruction_sets)
  list(FIND instruction_sets ${isa} level)
  read_isa_flags(flags ${machine} ${isa})
  # On x86 GCC's early scheduler can fail on code that it was not tried on, so plugins go without.
  read_isa_flags(built_in_flags built_in ${isa})
  list(APPEND flags ${built_in_flags})
  add_library(kernels_${isa} STATIC ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE UO_ISA=${level} UO_EXTERN_DRIVERS)
  # The kernels spell out their vectors, so -O3 would only add compile time. The x86 baseline runs
  # only on a CPU without AVX2, and is not worth the time of -O2.
  set(optimization -O2)
  if(machine STREQUAL "x86_64" AND isa STREQUAL "baseline")
    set(optimization -O1)
  endif()
  target_compile_options(kernels_${isa} PRIVATE ${common_flags} ${flags}
                                                $<$<CONFIG:Release>:${optimization}>)
  if(precompiles_headers)
    target_precompile_headers(kernels_${isa} PRIVATE <unified_ops/kernel.h> <algorithm>)
  endif()
  list(APPEND kernel_archives kernels_${isa})
endforeach()

# The linker keeps the first copy of an inline function, such as one of the standard library's.
# Archives follow the runtime's objects in the order given, so that copy is the most portable one.
target_link_libraries(unified_ops PRIVATE -Wl,--whole-archive ${kernel_archives} -Wl,--no-whole-archive)
