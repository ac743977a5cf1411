target_sources(kiln_objects PRIVATE arena.c compile.c function.c plan.c replay.c trace.c)
