# What the tools and the benchmark share. All of them see the public API alone.
add_library(kiln_cli STATIC array.c cli.c file.c npy.c options.c timing.c)
target_include_directories(kiln_cli PUBLIC .)
target_link_libraries(kiln_cli PUBLIC kiln m)

add_executable(irdump irdump.c)
target_link_libraries(irdump PRIVATE kiln_cli)

add_executable(kiln-run arguments.c compare.c run.c)
target_link_libraries(kiln-run PRIVATE kiln_cli)

kiln_install_programs(irdump kiln-run)
