target_sources(kiln_objects PRIVATE access.c buffers.c builder.c convert.c cost.c counting.c dot_order.c dots.c fills.c flushing.c
  layout.c overlap.c pad.c pipelines.c plan.c print.c propagate.c raw_operands.c reduce.c resources.c staged_loads.c steps.c
  tma.c tma_store.c verify.c wgmma.c)
