cmake_minimum_required(VERSION 3.19)
project(unified_ops LANGUAGES CXX)

option(UO_WERROR "Treat compiler warnings as errors" OFF)
option(UO_PYTHON "Build the Python module" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${UO_WERROR}>:-Werror>)

set(CSRC ${PROJECT_SOURCE_DIR}/unified_ops/kernels/csrc)
include_directories(${CSRC}/include)
find_package(Threads REQUIRED)

# An editable install keeps the binaries beside the sources, so `ninja -C build` is a whole rebuild.
if(SKBUILD_STATE STREQUAL "editable")
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/unified_ops/kernels)
endif()

# Each folder is compiled as one unit, since most of a file's time goes on the standard headers.
add_library(unified_ops SHARED)
set_target_properties(unified_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder runtime aclnn aclop)
  file(GLOB sources CONFIGURE_DEPENDS ${CSRC}/${folder}/*.cpp)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
  target_sources(unified_ops PRIVATE ${sources})
endforeach()
target_link_libraries(unified_ops PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(unified_ops PRIVATE -Wl,--no-undefined -Wl,-z,nodelete)
include(${CSRC}/cpu/kernels.cmake)

if(UO_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB python_sources CONFIGURE_DEPENDS ${CSRC}/python/*.cpp)
  pybind11_add_module(_native NO_EXTRAS ${python_sources})
  target_link_libraries(_native PRIVATE unified_ops ${CMAKE_DL_LIBS})
  # As one unit, since nearly all its compile time is pybind11's.
  set_target_properties(_native PROPERTIES UNITY_BUILD ON)
  set_target_properties(_native PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  if(NOT SKBUILD_STATE STREQUAL "editable")
    install(TARGETS unified_ops _native LIBRARY DESTINATION unified_ops/kernels)
  endif()
endif()
