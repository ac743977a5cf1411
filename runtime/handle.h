/* Counted references to device memory. */
#ifndef KILN_RUNTIME_HANDLE_H
#define KILN_RUNTIME_HANDLE_H

#include "runtime/device.h"

/* The memory is a block of the pool's, a part of another handle's, or else the caller's. */
struct kiln_handle {
  atomic_long owners;
  Device *device;
  char *address;
  size_t size;
  PoolBlock *block;
  kiln_handle *whole; /* itself no slice */
  atomic_bool is_exported;
  bool is_read_only;
  bool is_sparse; /* It spans many allocations, and whoever launches on it answers for what is touched. */
  void (*release)(void *context); /* gives the caller's memory back */
  void *context;
};

/* Copies `fields`, with one owner. */
kiln_status handle_create(const kiln_handle *fields, kiln_handle **handle);

kiln_status handle_allocate(Device *device, size_t size, kiln_handle **handle);

/* Fails unless the handle is the device's and holds the range. */
kiln_status handle_check(const kiln_handle *handle, const Device *device, size_t offset, size_t size);

#endif
