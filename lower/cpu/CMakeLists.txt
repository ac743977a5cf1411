target_sources(kiln_objects PRIVATE accumulate.c atomics.c bounds.c buffer.c dot.c evaluate.c interface.c interior.c memory.c
  micro_kernel.c nest.c pack.c panel_cache.c prefetch.c program.c reduce.c skinny.c split.c tiles.c transpose.c views.c)
