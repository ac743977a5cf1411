target_sources(kiln_objects PRIVATE accumulation.c analysis.c estimate.c evaluate.c final_stores.c in_place.c ir.c launch.c
                                    online_softmax.c ops.c print.c slicing.c specialization.c split_k.c
                                    subgrid.c type.c verify.c interpreter/interpreter.c)
add_subdirectory(prelude)
add_subdirectory(source)
add_subdirectory(elaborate)
add_subdirectory(passes)
