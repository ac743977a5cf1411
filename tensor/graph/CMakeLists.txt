file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(kiln_objects PRIVATE ${sources})
