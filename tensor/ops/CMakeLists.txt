file(GLOB ops CONFIGURE_DEPENDS *.c)
target_sources(kiln_objects PRIVATE ${ops})
