# GE's C and C++ interface for building and compiling graphs, and all of GE's names for the libraries.

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS src/gecore/ops/*.py)
add_custom_command(
  OUTPUT ${generated}/written
  BYPRODUCTS ${generated}/source/es_operators.c ${generated}/source/prototypes.inc
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/tools/write_c_interface.py ${generated}
  COMMAND ${CMAKE_COMMAND} -E touch ${generated}/written
  DEPENDS tools/write_c_interface.py src/gecore/frontends/built/prototypes.py src/gecore/ir/ge_enums.py ${declarations})
add_custom_target(generated_interface DEPENDS ${generated}/written)

# These only hold and pass on data, so they are built for a short build: in one piece, and lightly optimised.
function(add_interface_objects name)
  add_library(${name} OBJECT ${ARGN})
  add_dependencies(${name} generated_interface)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${name} PRIVATE native/include ${generated}/include ${generated}/source)
  target_compile_options(${name} PRIVATE -O1 -Wall -Wextra)
endfunction()

file(GLOB graph_sources CONFIGURE_DEPENDS native/graph/*.cpp)
file(GLOB compiler_sources CONFIGURE_DEPENDS native/compiler/*.cpp)
add_interface_objects(graph_objects ${graph_sources} ${generated}/source/es_operators.c)
add_interface_objects(compiler_objects ${compiler_sources})
target_compile_definitions(compiler_objects PRIVATE
                           GE_PYTHON_NAME="python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")

add_library(graph_base SHARED)
target_link_libraries(graph_base PRIVATE graph_objects compiler_objects ge_runtime ascendcl ${CMAKE_DL_LIBS})
target_link_options(graph_base PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

# All that needs no compiler. The rest stays in the shared library, which finds Python by where it lies.
add_library(eager_style_graph_builder_base_static STATIC $<TARGET_OBJECTS:graph_objects>)

add_library(c_sec SHARED native/c_sec/securec.c)
target_include_directories(c_sec PRIVATE native/include)
target_compile_options(c_sec PRIVATE -Wall -Wextra)

# GE spreads its functions over many libraries. Here each of those names is an ELF filter: a stub that shows the linker
# all functions of the real library, and sends the loader there. So any of them links, and all share one state.
function(add_other_names library)
  set(stubs ${CMAKE_CURRENT_BINARY_DIR}/${library}_stubs.c)
  add_custom_command(
    OUTPUT ${stubs}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:${library}> -DSTUBS=${stubs}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/write_stubs.cmake
    DEPENDS ${library})
  add_library(${library}_stubs OBJECT ${stubs})
  set_target_properties(${library}_stubs PROPERTIES POSITION_INDEPENDENT_CODE ON)
  foreach(name ${ARGN})
    add_library(${name} SHARED $<TARGET_OBJECTS:${library}_stubs>)
    target_link_options(${name} PRIVATE LINKER:--filter=lib${library}.so)
  endforeach()
endfunction()

set(graph_names graph ge_compiler ge_runner ge_runner_v2 fmk_onnx_parser fmk_parser eager_style_graph_builder_base
                es_all es_math es_nn es_cv es_transformer)
set(acl_names acl_rt acl_mdl)
add_other_names(graph_base ${graph_names})
add_other_names(ascendcl ${acl_names})
set_target_properties(graph_base ${graph_names} ${acl_names} PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS graph_base c_sec eager_style_graph_builder_base_static ${graph_names} ${acl_names}
        LIBRARY DESTINATION gecore/runtime/lib ARCHIVE DESTINATION gecore/runtime/lib)
install(DIRECTORY native/include/ ${generated}/include/ DESTINATION gecore/runtime/include
        PATTERN ge_abi.h EXCLUDE PATTERN ge_runtime.h EXCLUDE)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/ge-config.cmake DESTINATION gecore/runtime/lib/cmake/ge)
