# With KILN_SANITIZE=fuzzer-no-link,... these are libFuzzer programs. In any other build they replay given inputs.
function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;WRAP;INPUTS")
  add_executable(fuzz-${name} ${name}.c ${arg_SOURCES})
  list(TRANSFORM arg_WRAP PREPEND LINKER:--wrap=)
  target_link_options(fuzz-${name} PRIVATE ${arg_WRAP})
  target_link_libraries(fuzz-${name} PRIVATE kiln_objects)
  if(KILN_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz-${name} PRIVATE replay.c)
    add_test(NAME fuzz/${name} COMMAND fuzz-${name} ${arg_INPUTS})
  endif()
endfunction()

string(HEX "kernel k(out x: f32[N]) grid N { x[pid(0)] = 1 }" kernel)
add_fuzzer(source INPUTS ${kernel})

string(HEX "{'descr': '<u1', 'fortran_order': True, 'shape': (1, 2)}" header)
add_fuzzer(npy SOURCES ../../tools/array.c ../../tools/cli.c ../../tools/file.c ../../tools/npy.c
           WRAP allocate die fopen free INPUTS 934e554d505901003800${header}0102 934e554d505901003800${header})

add_fuzzer(cache WRAP cache_read INPUTS
           0101020040     # a tuning result names a value that its `tune` list lacks
           00000101000040 # that of an operation set names a candidate past the last
           0301200001)    # a bit flips behind the checksum's back
