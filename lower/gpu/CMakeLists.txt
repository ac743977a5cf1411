target_sources(kiln_objects PRIVATE compute.c convert.c counting.c dot.c kernel.c memory.c offsets.c pairs.c pipeline.c reduce.c registers.c
  shared.c steps.c tile_order.c tma.c turns.c)
