target_sources(kiln_objects PRIVATE accumulators.c common.c dead.c fold.c hoist.c narrow.c passes.c range.c sort.c transposed_dots.c unbatch.c
                                    windows.c)
