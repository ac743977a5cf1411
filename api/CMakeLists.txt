target_sources(kiln_objects PRIVATE builtins.c emit.c version.c)
