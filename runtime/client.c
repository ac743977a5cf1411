#include "runtime/client.h"

#include "ir/elaborate.h"

#include <stdlib.h>
#include <string.h>

kiln_status client_create(Device *device, const kiln_variant *variant, void *stream, kiln_client **result) {
  kiln_client client = {.variant.size = sizeof(kiln_variant), .stream = stream};
  TRY(specialize_variant(variant, &client.specialization));
  if (variant)
    TRY(copy_sized(variant, "kiln_variant", &client.variant, sizeof client.variant));
  *result = malloc(sizeof client);
  if (!*result)
    return out_of_host_memory();
  client.device = device_retain(device);
  **result = client;
  return KILN_OK;
}

kiln_status kiln_client_create_full_precision(kiln_client *client, kiln_client **twin) {
  REQUIRE_POINTERS(client && twin);
  *twin = NULL;
  kiln_variant variant = client->variant;
  variant.size = sizeof variant;
  variant.full_precision = true;
  TRY(client_create(client->device, &variant, client->stream, twin));
  (*twin)->recording = client->recording;
  return KILN_OK;
}

void kiln_client_release(kiln_client *client) {
  if (!client)
    return;
  if (client->stream)
    channel_leave_stream(&client->device->channel, client->stream);
  if (client->is_timing)
    server_unmark(&client->device->server, client->timer_start);
  device_release(client->device);
  free(client);
}

const kiln_device *kiln_client_device(const kiln_client *client) {
  return client ? &client->device->facts : NULL;
}

/* Memory */

kiln_status kiln_handle_create(kiln_client *client, size_t size, kiln_handle **handle) {
  REQUIRE_POINTERS(client && handle);
  *handle = NULL;
  return handle_allocate(client->device, size, handle);
}

kiln_status kiln_client_memory_usage(kiln_client *client, kiln_memory_usage *usage) {
  REQUIRE_POINTERS(client && usage);
  kiln_memory_usage figures;
  TRY(copy_sized(usage, "kiln_memory_usage", &figures, sizeof figures));
  figures = pool_usage(&client->device->pool);
  figures.size = usage->size;
  memcpy(usage, &figures, figures.size);
  return KILN_OK;
}

void kiln_client_trim(kiln_client *client) {
  if (client)
    pool_trim(&client->device->pool);
}

/* Transfers */

typedef struct Transfer {
  const void *from;
  size_t size;
  void *to;
} Transfer;

/* A write that carries its data, so that a queue need not be waited for. */
typedef struct SmallWrite {
  size_t size;
  void *to;
  char data[4096];
} SmallWrite;
_Static_assert(sizeof(SmallWrite) <= MAX_POSTED_BYTES, "a queue's message holds a small write");

static kiln_status read_work(Channel *channel, void *context) {
  const Transfer *read = context;
  return read->size ? channel->server->read(channel->server->state, read->from, read->size, read->to)
                    : KILN_OK;
}

static kiln_status read_and_finish(Channel *channel, void *context) {
  failure_keep(&channel->failure, read_work(channel, context));
  return channel_finish(channel, NULL);
}

static kiln_status read_and_wait(Channel *channel, void *context) {
  TRY(read_work(channel, context));
  return channel->server->sync ? channel->server->sync(channel->server->state) : KILN_OK;
}

static kiln_status write_work(Channel *channel, void *context) {
  const Transfer *write = context;
  return channel->server->write(channel->server->state, write->to, write->size, write->from);
}

static kiln_status small_write_work(Channel *channel, void *context) {
  const SmallWrite *write = context;
  return channel->server->write(channel->server->state, write->to, write->size, write->data);
}

static kiln_status copy_work(Channel *channel, void *context) {
  const Transfer *copy = context;
  return channel->server->copy(channel->server->state, copy->from, copy->size, copy->to);
}

kiln_status client_read(kiln_client *client, const void *address, size_t size, void *data) {
  return client_call(client, read_and_wait, &(Transfer){address, size, data});
}

kiln_status client_copy(kiln_client *client, const void *from, size_t size, void *to) {
  return size ? client_post(client, copy_work, &(Transfer){from, size, to}, sizeof(Transfer)) : KILN_OK;
}

static kiln_status client_write(kiln_client *client, void *address, size_t size, const void *data) {
  SmallWrite small;
  if (size == 0)
    return KILN_OK;
  if (!client->device->channel.queue || size > sizeof small.data)
    return client_call(client, write_work, &(Transfer){data, size, address});
  small.size = size;
  small.to = address;
  memcpy(small.data, data, size);
  return client_post(client, small_write_work, &small, offsetof(SmallWrite, data) + size);
}

/* Checks a transfer's range in a handle, and gives its address. */
static kiln_status locate(const kiln_client *client, const kiln_handle *handle, size_t offset, size_t size,
                          kiln_role role, void **address) {
  if (client->recording)
    return fail(KILN_ERROR_ARGUMENT,
                "a graph records only launches, so its client cannot read, write or copy");
  TRY(handle_check(handle, client->device, offset, size));
  if (role == KILN_OUT && handle->is_read_only)
    return fail(KILN_ERROR_ARGUMENT, "the handle's memory was imported as read-only");
  *address = size ? handle->address + offset : NULL;
  return KILN_OK;
}

kiln_status kiln_handle_create_from_host(kiln_client *client, const void *data, size_t size,
                                         kiln_handle **handle) {
  REQUIRE_POINTERS(client && handle && (data || !size));
  TRY(kiln_handle_create(client, size, handle));
  kiln_status status = client_write(client, (*handle)->address, size, data);
  if (status != KILN_OK) {
    kiln_handle_release(*handle);
    *handle = NULL;
  }
  return status;
}

kiln_status kiln_client_read(kiln_client *client, const kiln_handle *handle, size_t offset, size_t size,
                             void *data) {
  REQUIRE_POINTERS(client && handle && (data || !size));
  void *address = NULL;
  TRY(locate(client, handle, offset, size, KILN_IN, &address));
  return client_call(client, read_and_finish, &(Transfer){address, size, data});
}

kiln_status kiln_client_read_async(kiln_client *client, const kiln_handle *handle, size_t offset, size_t size,
                                   void *data) {
  REQUIRE_POINTERS(client && handle && (data || !size));
  void *address = NULL;
  TRY(locate(client, handle, offset, size, KILN_IN, &address));
  return client_post(client, read_work, &(Transfer){address, size, data}, sizeof(Transfer));
}

kiln_status kiln_client_write(kiln_client *client, kiln_handle *handle, size_t offset, size_t size,
                              const void *data) {
  REQUIRE_POINTERS(client && handle && (data || !size));
  void *address = NULL;
  TRY(locate(client, handle, offset, size, KILN_OUT, &address));
  return client_write(client, address, size, data);
}

/* Between two servers, a piece at a time. */
static kiln_status copy_through_host(kiln_client *client, const kiln_handle *from, kiln_handle *to) {
  const size_t most = 16 << 20;
  char *buffer = malloc(from->size < most ? from->size : most);
  if (!buffer)
    return out_of_host_memory();
  kiln_status status = KILN_OK;
  for (size_t done = 0; done < from->size && status == KILN_OK; done += most) {
    size_t size = from->size - done < most ? from->size - done : most;
    status = channel_call(&from->device->channel, NULL, read_and_finish,
                          &(Transfer){from->address + done, size, buffer});
    if (status == KILN_OK)
      status = client_write(client, to->address + done, size, buffer);
  }
  free(buffer);
  return status;
}

kiln_status kiln_client_copy(kiln_client *client, const kiln_handle *from, kiln_handle *to) {
  REQUIRE_POINTERS(client && from && to);
  void *address = NULL;
  TRY(locate(client, to, 0, from->size, KILN_OUT, &address));
  if (from->size == 0)
    return KILN_OK;
  if (from->device != client->device)
    return copy_through_host(client, from, to);
  uintptr_t source = (uintptr_t)from->address;
  uintptr_t destination = (uintptr_t)address;
  if (source < destination + from->size && destination < source + from->size)
    return fail(KILN_ERROR_ARGUMENT, "the source and the destination of a copy overlap");
  return client_copy(client, from->address, from->size, address);
}

/* Waiting and timing */

kiln_status kiln_client_sync(kiln_client *client) {
  REQUIRE_POINTERS(client);
  return client_call(client, channel_finish, NULL);
}

kiln_status mark_work(Channel *channel, void *context) {
  return server_mark(channel->server, context);
}

static kiln_status start_timer(Channel *channel, void *context) {
  kiln_client *client = context;
  if (client->is_timing)
    server_unmark(channel->server, client->timer_start);
  kiln_status status = server_mark(channel->server, &client->timer_start);
  client->is_timing = status == KILN_OK;
  return status;
}

kiln_status kiln_client_start_timer(kiln_client *client) {
  REQUIRE_POINTERS(client);
  return client_call(client, start_timer, client);
}

typedef struct TimerStop {
  kiln_client *client;
  double *seconds;
} TimerStop;

static kiln_status stop_timer(Channel *channel, void *context) {
  const TimerStop *stop = context;
  if (!stop->client->is_timing)
    return fail(KILN_ERROR_ARGUMENT, "the client's timer was not started");
  uint64_t end = 0;
  kiln_status status = server_mark(channel->server, &end);
  if (status == KILN_OK) {
    status = server_elapsed(channel->server, stop->client->timer_start, end, stop->seconds);
    server_unmark(channel->server, end);
  }
  server_unmark(channel->server, stop->client->timer_start);
  stop->client->is_timing = false;
  failure_keep(&channel->failure, status);
  return channel_finish(channel, NULL);
}

kiln_status kiln_client_stop_timer(kiln_client *client, double *seconds) {
  REQUIRE_POINTERS(client && seconds);
  return client_call(client, stop_timer, &(TimerStop){client, seconds});
}
