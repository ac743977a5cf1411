# Ops are written against op.h, which graph/ implements.
target_sources(kiln_objects PRIVATE layout.c traits.c)
add_subdirectory(function)
add_subdirectory(graph)
add_subdirectory(ops)

# Each file is embedded as NAME_text, and parsed the first time that an op needs it. The list serves its imports.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernels kernels/*.kiln)
set(declarations "")
set(entries "")
foreach(file ${files})
  string(REPLACE .kiln _text symbol ${file})
  kiln_embed(kiln_objects ${symbol} kernels/${file})
  string(APPEND declarations "extern const char ${symbol}[];\n")
  string(APPEND entries "    {\"${file}\", ${symbol}},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_files.c CONTENT [[
#include "ir/source/source.h"

@declarations@
const EmbeddedFile tensor_kernel_files[] = {
@entries@    {0}};
]])
target_sources(kiln_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.c)
