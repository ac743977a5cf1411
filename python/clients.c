/* One client for each device, stream and variant that the process has used. */
#include "extension.h"

#include <stdio.h>

typedef struct Entry {
  Place place;
  kiln_client *client;
  struct Entry *next;
} Entry;

static Entry *entries;

static bool is_same_place(const Place *a, const Place *b) {
  return a->runtime == b->runtime && a->index == b->index && a->stream == b->stream &&
         a->variant.float_type == b->variant.float_type && a->variant.int_type == b->variant.int_type &&
         a->variant.full_precision == b->variant.full_precision && a->variant.fast == b->variant.fast;
}

static kiln_status open_client(const Place *place, kiln_client **client) {
  char gpu[32];
  snprintf(gpu, sizeof gpu, "cuda:%d", place->index);
  const char *names[] = {[ON_CPU] = "cpu", [ON_INTERPRETER] = "interp", [ON_CUDA] = gpu};
  kiln_status status = kiln_client_open(names[place->runtime], &place->variant, client);
  if (status != KILN_OK || !place->stream)
    return status;
  kiln_client *plain = *client;
  status = kiln_client_create_on_stream(plain, place->stream, client);
  kiln_client_release(plain);
  return status;
}

kiln_client *client_for(const Place *place) {
  for (const Entry *entry = entries; entry; entry = entry->next)
    if (is_same_place(&entry->place, place))
      return entry->client;
  /* Threads that race here each add an entry, which does no harm. */
  kiln_client *client;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = open_client(place, &client);
  PyEval_RestoreThread(thread);
  if (!succeeded(status))
    return NULL;
  Entry *entry = PyMem_Malloc(sizeof *entry);
  if (!entry) {
    kiln_client_release(client);
    PyErr_NoMemory();
    return NULL;
  }
  *entry = (Entry){*place, client, entries};
  entries = entry;
  return client;
}
