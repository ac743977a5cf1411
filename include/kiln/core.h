/* Statuses, element types and numbers: what every other header shares. */
#ifndef KILN_CORE_H
#define KILN_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_VERSION_MAJOR 1
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0

/* These headers' version as one number, which grows with each release. */
#define KILN_VERSION (KILN_VERSION_MAJOR * 1000000 + KILN_VERSION_MINOR * 1000 + KILN_VERSION_PATCH)

/* The library's KILN_VERSION. A program works with any library of its major version that is no older than its
 * headers. Thread-safe. */
int kiln_version(void);

#define KILN_MAX_RANK 8

typedef enum kiln_status {
  KILN_OK,
  KILN_ERROR_ARGUMENT,    /* the caller passed something that does not fit */
  KILN_ERROR_KERNEL,      /* the kernel is wrong; the message has its position */
  KILN_ERROR_LIMIT,       /* past a limit of the language or of the device */
  KILN_ERROR_MEMORY,      /* host or device memory ran out */
  KILN_ERROR_UNAVAILABLE, /* the device, its driver or a needed program is missing */
  KILN_ERROR_DEVICE,      /* the driver reported a failure */
  KILN_ERROR_IO,          /* a file could not be read or written */
  KILN_ERROR_INTERNAL,    /* a fault in Kiln */
  KILN_ERROR_INDEX,       /* a tensor op was given an index out of range */
  KILN_ERROR_INTERRUPTED, /* the thread's interrupt check asked the call to stop */
  KILN_ERROR_ASSERTION,   /* a kernel's `assert` failed as it ran; the message has its position */
} kiln_status;

/* Why the last failed call on this thread failed. Kiln owns the text, which lasts until this thread's next
 * call into the library. */
const char *kiln_error_message(void);

/* For callbacks that fail: copies `message` as this thread's, and returns `status`. Thread-safe. */
kiln_status kiln_fail(kiln_status status, const char *message);

/* Frees memory that a call handed to the caller. Takes NULL. Thread-safe. */
void kiln_free(void *memory);

/* Sets this thread's interrupt check; NULL for none. While a call compiles, tunes, waits for another thread's
 * tuning or runs a long launch on the CPU, it calls `check` on this thread about every 50 ms, and fails with
 * KILN_ERROR_INTERRUPTED once that returns true. A short call never calls it. Kiln may hold locks meanwhile,
 * so `check` must neither call into Kiln nor wait for a thread that is doing so or is forking.
 *
 * All objects stay usable, and tensors keep their values. An interrupted kernel has run only some of its
 * programs, so the memory that it writes is partly written. */
void kiln_set_interrupt_check(bool (*check)(void *context), void *context);

typedef enum kiln_type {
  KILN_NO_TYPE, /* in options: the default */
  KILN_BOOL,
  KILN_I8,
  KILN_I16,
  KILN_I32,
  KILN_I64,
  KILN_U8,
  KILN_U16,
  KILN_U32,
  KILN_U64,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64,
  /* The three generic types, which a kiln_variant fixes. Data never has one of these. */
  KILN_FLOAT,
  KILN_INT,
  KILN_WIDE,
  /* 8-bit floats, by their bits of exponent and mantissa. The first has no infinity, and overflows to NaN. */
  KILN_F8E4M3,
  KILN_F8E5M2,
} kiln_type;

/* The type's name in the kernel language, as static text; NULL if `type` is none. Thread-safe. */
const char *kiln_type_name(kiln_type type);

/* The type of that name, or KILN_NO_TYPE. Thread-safe. */
kiln_type kiln_type_from_name(const char *name);

/* Bytes in one element; 0 for a generic type. Thread-safe. */
size_t kiln_type_size(kiln_type type);

/* Converts `count` dense host elements exactly as a kernel's cast does. The ranges must not overlap.
 * Thread-safe. */
kiln_status kiln_convert(kiln_type from_type, const void *from, size_t count, kiln_type to_type, void *to);

/* One number. `type` names the member in use: `f` for a float type, `u` for an unsigned one, else `i`. */
typedef struct kiln_number {
  kiln_type type;
  union {
    int64_t i;
    uint64_t u;
    double f;
  };
} kiln_number;

/* A compiler variant. Zero in a field means its default, and so does a NULL variant. */
typedef struct kiln_variant {
  size_t size;          /* sizeof(kiln_variant) */
  kiln_type float_type; /* what `float` means; f32 by default */
  kiln_type int_type;   /* what `int` means; i32 by default */
  bool full_precision;  /* raises both types to at least 32 bits, and turns `fast` off */
  bool fast;            /* allows TF32, contraction, flushing and approximate division */
} kiln_variant;

#ifdef __cplusplus
}
#endif

#endif
