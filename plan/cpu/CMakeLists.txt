target_sources(kiln_objects PRIVATE atomics.c checks.c cost.c direct_stores.c dots.c edges.c fusion.c k_blocking.c loops.c micro_kernel.c nests.c
  next_loads.c plan.c prefetch.c print.c scratch.c transpose.c unpacking.c unrolling.c views.c)
