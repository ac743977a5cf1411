#include "runtime/dlpack.h"

#include "runtime/client.h"
#include "runtime/view.h"

#include <kiln/interop.h>
#include <stdlib.h>

static DLDataType dlpack_type(kiln_type type) {
  uint8_t code = type == KILN_BOOL     ? DLPACK_BOOL_CODE
                 : type == KILN_BF16   ? kDLBfloat
                 : type == KILN_F8E4M3 ? DLPACK_F8E4M3_CODE
                 : type == KILN_F8E5M2 ? DLPACK_F8E5M2_CODE
                 : is_float(type)      ? kDLFloat
                 : is_signed(type)     ? kDLInt
                                       : kDLUInt;
  return (DLDataType){.code = code, .bits = (uint8_t)(8 * bytes_of(type)), .lanes = 1};
}

static kiln_status element_type(DLDataType given, kiln_type *type) {
  for (*type = KILN_BOOL; (int)*type < ELEMENT_TYPE_COUNT; ++*type) {
    DLDataType known = dlpack_type(*type);
    if (kind_of(*type) && known.code == given.code && known.bits == given.bits && given.lanes == 1)
      return KILN_OK;
  }
  if (given.code == kDLComplex)
    return fail(KILN_ERROR_ARGUMENT, "Kiln has no type for complex numbers");
  return fail(KILN_ERROR_ARGUMENT, "Kiln has no type for DLPack's code %d with %d bits and %d lanes",
              given.code, given.bits, given.lanes);
}

static kiln_status check_device(const Device *device, DLDevice given) {
  int type = given.device_type == kDLCUDAHost || given.device_type == kDLROCMHost ? kDLCPU
             : given.device_type == kDLCUDAManaged                                ? kDLCUDA
                                                                                  : (int)given.device_type;
  if (type == device->target->dlpack_device && (type == kDLCPU || given.device_id == device->facts.index))
    return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT, "the tensor is on DLPack's device %d of type %d, which is not %s",
              given.device_id, (int)given.device_type, device->facts.name);
}

static void call_deleter(void *context) {
  DLManagedTensorVersioned *tensor = context;
  tensor->deleter(tensor);
}

kiln_status kiln_handle_import_dlpack(kiln_client *client, DLManagedTensorVersioned *tensor, kiln_arg *view) {
  if (view)
    *view = (kiln_arg){0};
  REQUIRE_POINTERS(client && tensor && view);
  if (tensor->version.major != 1)
    return fail(KILN_ERROR_ARGUMENT, "the tensor is of DLPack %u, and Kiln knows DLPack 1",
                tensor->version.major);
  const DLTensor *given = &tensor->dl_tensor;
  kiln_arg arg = {.rank = given->ndim, .shape = given->shape, .strides = given->strides};
  View extent;
  TRY(check_device(client->device, given->device));
  TRY(element_type(given->dtype, &arg.type));
  if (view_measure(&arg, &extent) != KILN_OK)
    return fail(KILN_ERROR_ARGUMENT, "cannot import the tensor: %s", kiln_error_message());
  /* With negative strides, the memory starts before the first element. */
  uintptr_t lowest = (uintptr_t)given->data + given->byte_offset + extent.low;
  arg.offset = -(int64_t)extent.low / extent.bytes;
  TRY(kiln_handle_import(client, (void *)lowest, extent.high - extent.low,
                         tensor->deleter ? call_deleter : NULL, tensor, &arg.handle));
  arg.handle->is_read_only = tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  *view = arg;
  return KILN_OK;
}

typedef struct Exported {
  DLManagedTensorVersioned tensor;
  int64_t shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
} Exported;

static void delete_exported(DLManagedTensorVersioned *tensor) {
  kiln_handle_release(tensor->manager_ctx);
  free(tensor);
}

/* An axis with no step to take gets the stride of a dense tensor, since consumers test density by that. */
static void export_layout(const View *view, Exported *exported) {
  uint64_t dense = 1;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    exported->shape[axis] = view->shape[axis];
    exported->strides[axis] =
        view->shape[axis] == 1 || view_is_empty(view) ? (int64_t)dense : view->strides[axis];
    dense *= view->shape[axis] ? (uint64_t)view->shape[axis] : 1;
  }
}

kiln_status kiln_handle_export_dlpack(kiln_client *client, const kiln_arg *view,
                                      DLManagedTensorVersioned **tensor) {
  CLEAR_RESULT(tensor);
  REQUIRE_POINTERS(client && view && view->handle && tensor);
  const Device *device = client->device;
  View located;
  void *address = NULL;
  if (view_from_arg(view, device, &located) != KILN_OK)
    return fail(KILN_ERROR_ARGUMENT, "cannot export the view: %s", kiln_error_message());
  TRY(kiln_handle_export(client, view->handle, &address));
  Exported *exported = malloc(sizeof *exported);
  if (!exported)
    return out_of_host_memory();
  export_layout(&located, exported);
  exported->tensor = (DLManagedTensorVersioned){
      .version = {1, 0},
      .manager_ctx = kiln_handle_retain(view->handle),
      .deleter = delete_exported,
      .flags = view->handle->is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = view_is_empty(&located) ? NULL : (void *)located.address,
                    .device = {(DLDeviceType)device->target->dlpack_device, device->facts.index},
                    .ndim = located.rank,
                    .dtype = dlpack_type(located.type),
                    .shape = exported->shape,
                    .strides = exported->strides}};
  *tensor = &exported->tensor;
  return KILN_OK;
}
