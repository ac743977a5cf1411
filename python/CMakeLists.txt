# The package lands in python/kiln under the build folder, where any CPython from 3.11 on can import it.
if(SKBUILD)
  set(needed REQUIRED)
endif()
find_package(Python 3.11 ${needed} COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  return()
endif()

add_library(kiln-python MODULE arrays.c backend.c clients.c deliver.c extension.c function.c interrupts.c kernel.c launch.c
                               log.c observe.c ops.c pytorch.c streams.c tensor.c transfer.c views.c)
target_compile_definitions(kiln-python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(kiln-python PRIVATE kiln Python::Module ${CMAKE_DL_LIBS})
set_target_properties(
  kiln-python
  PROPERTIES PREFIX "" OUTPUT_NAME _kiln.abi3 C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN
             BUILD_WITH_INSTALL_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kiln)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kiln/*.py kiln/pytorch/*.py)
foreach(module ${modules})
  configure_file(${module} ${module} COPYONLY)
endforeach()
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/kernels/*.kiln)
foreach(example ${examples})
  cmake_path(GET example FILENAME name)
  configure_file(${example} kiln/examples/${name} COPYONLY)
endforeach()
# A wheel has the library beside the extension. In the build folder, a link stands in for it.
set(soname libkiln.so.${PROJECT_VERSION_MAJOR})
file(CREATE_LINK ../../${soname} ${CMAKE_CURRENT_BINARY_DIR}/kiln/${soname} SYMBOLIC)
install(TARGETS kiln-python kiln LIBRARY DESTINATION kiln COMPONENT python NAMELINK_SKIP EXCLUDE_FROM_ALL)
if(SKBUILD)
  set_target_properties(irdump-installed kiln-run-installed PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS irdump-installed kiln-run-installed DESTINATION kiln/bin COMPONENT python)
  install(FILES ${examples} DESTINATION kiln/examples COMPONENT python)
endif()
