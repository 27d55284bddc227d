# Writes STUBS, a C file with a function for each that LIBRARY exports. None of them is ever called.
execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols RESULT_VARIABLE failed)
string(REGEX MATCHALL " T [A-Za-z][A-Za-z0-9_]*" functions "${symbols}")
if(failed OR NOT functions)
  message(FATAL_ERROR "${NM} cannot list the functions of ${LIBRARY}")
endif()
list(TRANSFORM functions REPLACE " T (.+)" "void \\1(void) __attribute__((alias(\"never\")))")
list(JOIN functions ";\n" aliases)
file(WRITE ${STUBS} "static void never(void) { __builtin_trap(); }\n${aliases};\n")
