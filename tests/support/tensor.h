/* Host tensors that catch stray accesses. A tensor is a view into a larger buffer; every byte around and
 * between its elements is a guard. Guards and fresh elements hold a filler that reads as a huge number in
 * every type, and that differs between inputs and outputs, so that copying one guard over another shows.
 *
 * A function here that cannot do its job ends the test. */
#ifndef KILN_TESTS_SUPPORT_TENSOR_H
#define KILN_TESTS_SUPPORT_TENSOR_H

#include <kiln/kiln.h>

typedef struct TestTensor {
  /* Set by the caller, before tensor_allocate. */
  kiln_type type;
  int rank;
  int64_t shape[KILN_MAX_RANK];
  bool is_output;
  bool has_strides; /* if not, tensor_allocate sets dense row-major ones */
  int64_t strides[KILN_MAX_RANK];
  int64_t misalignment; /* elements from a 256-byte boundary to the lowest element */

  unsigned char *buffer;
  size_t size;         /* of the buffer, in bytes */
  int64_t offset;      /* elements from the start of the buffer to the view's first */
  int64_t count;       /* of elements in the view */
  kiln_handle *handle; /* the buffer's copy on a device */
} TestTensor;

/* The same view with a buffer, full of filler. */
TestTensor tensor_allocate(TestTensor view);
void tensor_free(TestTensor *tensor);

/* Elements by their number in row-major order, whatever the strides. Values convert as a kernel's casts do.
 */
void *tensor_element(const TestTensor *tensor, int64_t index);
double tensor_get(const TestTensor *tensor, int64_t index);
void tensor_set(TestTensor *tensor, int64_t index, double value);

/* Copies the buffer to the client's device. The argument points into `*tensor`. */
kiln_arg tensor_upload(TestTensor *tensor, kiln_client *client);

/* Copies the buffer back, and fails the test if a guard has changed. */
bool tensor_download(TestTensor *tensor, kiln_client *client);

#endif
