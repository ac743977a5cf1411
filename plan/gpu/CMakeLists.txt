target_sources(kiln_objects PRIVATE access.c builder.c convert.c cost.c dots.c layout.c overlap.c pad.c pipelines.c
  plan.c print.c propagate.c raw_operands.c reduce.c resources.c steps.c tma.c verify.c)
