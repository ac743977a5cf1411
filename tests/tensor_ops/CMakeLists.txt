# The exported suite's quick level, in shards so that cores can share it. With tuning off it compiles one
# candidate of each kernel, and with no cache its time does not depend on an earlier run.
foreach(device ${KILN_TEST_DEVICES})
  if(NOT device STREQUAL interp)
    foreach(shard 0 1 2 3)
      kiln_register_test(tensor-ops/${device}-${shard} kiln-conformance --device ${device} --level quick --shard ${shard}/4)
      set_tests_properties(tensor-ops/${device}-${shard} PROPERTIES ENVIRONMENT "KILN_TUNING=off;KILN_CACHE=off")
    endforeach()
  endif()
endforeach()

kiln_add_test(harness harness.c)
target_link_libraries(test-harness PRIVATE kiln_conformance_objects)

kiln_add_test(matmul-algorithms matmul_algorithms.c)
kiln_add_test(conv-algorithms conv_algorithms.c)
