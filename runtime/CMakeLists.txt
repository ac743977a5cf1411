target_sources(
  kiln_objects
  PRIVATE arguments.c assertions.c cache.c capture.c channel.c client.c configuration.c device.c dispatch.c
          dispatch_cache.c dlpack.c executable.c graph.c handle.c interop.c kernel.c launch.c log.c pool.c profile.c
          registry.c sequence.c support.c trace.c transfer.c view.c)
target_sources(kiln_objects PRIVATE artifact/codec.c artifact/header.c artifact/print.c)
target_sources(
  kiln_objects
  PRIVATE jit/aliasing.c jit/build.c jit/candidates.c jit/compact.c jit/compile.c jit/configure.c jit/copies.c
          jit/flatten.c jit/inspect.c jit/job.c jit/operation_set.c jit/precompile.c jit/realign.c jit/report.c
          jit/source_kernel.c jit/splitting.c jit/symbol.c jit/template.c jit/timing.c jit/tuner.c)
kiln_embed(kiln_objects copy_text jit/copy.kiln)
