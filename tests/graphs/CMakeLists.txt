add_library(graphs STATIC fusion.c graph.c steps.c traced.c values.c)
target_link_libraries(graphs PUBLIC kernel_suite)

add_executable(test-graphs main.c)
target_link_libraries(test-graphs PRIVATE graphs kiln)
kiln_register_test(random/graphs test-graphs --random 0 30 --device cpu)
kiln_register_test(random/graphs-interp test-graphs --random 1000 200 --device interp)

add_executable(test-endurance endurance.c)
target_link_libraries(test-endurance PRIVATE graphs kiln Threads::Threads)
kiln_register_test(endurance test-endurance --device cpu)

if(TARGET simulator)
  add_executable(test-simulator-graphs simulated.c)
  target_link_libraries(test-simulator-graphs PRIVATE graphs simulator kiln_objects)
  kiln_register_test(random/graphs-hopper test-simulator-graphs --random 100 10 --device hopper)
endif()
