add_executable(example-embed embed/main.c)
add_executable(example-expression expression.c)
add_executable(example-server server.c)
foreach(example embed expression server)
  target_link_libraries(example-${example} PRIVATE kiln ${CMAKE_DL_LIBS})
endforeach()

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  add_executable(example-sharded sharded.c)
  target_link_libraries(example-sharded PRIVATE kiln MPI::MPI_C)
endif()

# Compiled only: it links with an object from irdump, as its first lines show.
add_library(example-object OBJECT object.c)

add_subdirectory(gpt2)
