kiln_register_test(abi ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh check ${PROJECT_BINARY_DIR})
kiln_register_test(consumers ${CMAKE_CURRENT_SOURCE_DIR}/consumers.sh ${PROJECT_BINARY_DIR})
set_tests_properties(consumers PROPERTIES ENVIRONMENT KILN_SHARED_LLVM=$<IF:$<BOOL:${KILN_SHARED_LLVM}>,ON,OFF>)
