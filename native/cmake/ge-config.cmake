# For find_package(ge). Each library is a target under its name, such as ge::graph or ge::ascendcl, and ge::ge is all of
# the shared ones.
get_filename_component(ge_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
get_filename_component(_ge_include "${ge_LIBRARY_DIR}/../include" ABSOLUTE)
set(ge_INCLUDE_DIRS "${_ge_include}" "${_ge_include}/ge" "${_ge_include}/graph" "${_ge_include}/parser")
set(ge_LIBRARIES ge::ge)

if(NOT TARGET ge::ge)
  add_library(ge::ge INTERFACE IMPORTED)
  file(GLOB _ge_files RELATIVE "${ge_LIBRARY_DIR}" "${ge_LIBRARY_DIR}/lib*.so" "${ge_LIBRARY_DIR}/lib*.a")
  foreach(_ge_file ${_ge_files})
    string(REGEX REPLACE "^lib(.+)\\.(so|a)$" "ge::\\1" _ge_target ${_ge_file})
    if(_ge_file MATCHES "\\.so$")
      add_library(${_ge_target} SHARED IMPORTED)
      set_property(TARGET ge::ge APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${_ge_target})
    else()
      add_library(${_ge_target} STATIC IMPORTED)
      set_property(TARGET ${_ge_target} PROPERTY INTERFACE_LINK_LIBRARIES stdc++ m pthread)
    endif()
    set_target_properties(${_ge_target} PROPERTIES IMPORTED_LOCATION "${ge_LIBRARY_DIR}/${_ge_file}"
                          INTERFACE_INCLUDE_DIRECTORIES "${ge_INCLUDE_DIRS}")
  endforeach()
endif()
