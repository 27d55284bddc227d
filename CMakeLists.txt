cmake_minimum_required(VERSION 3.18)
project(graph_engine LANGUAGES C CXX)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
find_package(Threads REQUIRED)

# The runtime needs nothing but the C library. It opens NVIDIA's driver only for a model that runs on a GPU.
file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.c)
add_library(ge_runtime STATIC ${runtime_sources})
set_target_properties(ge_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(ge_runtime PUBLIC native/include)
target_compile_definitions(ge_runtime PRIVATE _GNU_SOURCE)
target_compile_options(ge_runtime PRIVATE -Wall -Wextra)
target_link_libraries(ge_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# GE's interface for running a model. C programs link it, and Python's `acl` loads it from beside the extension.
file(GLOB acl_sources CONFIGURE_DEPENDS native/acl/*.c)
add_library(ascendcl SHARED ${acl_sources})
set_target_properties(ascendcl PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(ascendcl PRIVATE native/runtime)
target_compile_definitions(ascendcl PRIVATE _GNU_SOURCE)
target_compile_options(ascendcl PRIVATE -Wall -Wextra)
target_link_libraries(ascendcl PRIVATE ge_runtime)
target_link_options(ascendcl PRIVATE LINKER:-z,nodelete)  # its threads outlive a dlclose
install(TARGETS ascendcl LIBRARY DESTINATION gecore/runtime/lib)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NOMINSIZE native/python/binding.cpp)
target_include_directories(_native PRIVATE native/runtime)
target_link_libraries(_native PRIVATE ge_runtime Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION gecore/runtime)

include(native/cmake/interface.cmake)
