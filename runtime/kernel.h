/* A kernel, as a launch sees it: a signature, and a cache of the configurations that its launches run. Where
 * those come from is up to its provider. runtime/jit compiles and tunes them from source; a provider may as
 * well pick among stored artifacts. */
#ifndef KILN_RUNTIME_KERNEL_H
#define KILN_RUNTIME_KERNEL_H

#include "base/fork.h"
#include "runtime/configuration.h"

/* A launch whose configuration is wanted. */
typedef struct Dispatch {
  kiln_client *client;
  kiln_kernel *kernel;
  Arguments *arguments;
  bool is_short_of_memory; /* so no configuration whose workspace is optional will do */
  bool has_no_data;        /* the views describe tensors that do not exist yet, so nothing may run on them */
  bool takes_guess;        /* and then what the tuner could not time is left for a later launch to time */

  /* dispatch_find sets the rest. */
  Hash key; /* the dispatch key */
  /* Unless the configuration is direct, these are each step's slots in turn, with an imagined workspace. */
  int64_t *step_slots;
} Dispatch;

typedef struct KernelProvider {
  /* Fills in an empty configuration that applies to the launch. The caller empties it after a failure. No
   * other thread is configuring the same dispatch key, and no lock is held. */
  kiln_status (*configure)(const Dispatch *dispatch, Configuration *configuration);

  /* Frees the kernel, whose cache is empty by then. */
  void (*destroy)(kiln_kernel *kernel);
} KernelProvider;

enum { CONFIGURATION_LISTS = 64 };

typedef _Atomic(struct DispatchEntry *) DispatchLink;

/* A provider makes it as the first member of a struct of its own, and leaves all after `lock` zero. */
struct kiln_kernel {
  Signature signature;
  const KernelProvider *provider;

  /* The dispatch cache. Changing it takes the lock, and a launch reads the atomic parts without that. */
  pthread_mutex_t lock;
  _Atomic uint64_t clock;                           /* counts the configurations that have been asked for */
  DispatchLink configurations[CONFIGURATION_LISTS]; /* by key */
  _Atomic(DispatchLink *) hints;                    /* by key and exact sizes, once there are many */
  int configuration_count;
  struct DispatchEntry *free_entries;
  ExecutableLink executables;

  atomic_int extra_references;
};

/* Each call takes one more kiln_kernel_release. */
static inline kiln_kernel *kernel_retain(kiln_kernel *kernel) {
  kernel->extra_references++;
  return kernel;
}

/* There is no list of all kernels, so fork is kept away from their locks instead of taking them. */
static inline void kernel_lock(kiln_kernel *kernel) {
  fork_defer();
  pthread_mutex_lock(&kernel->lock);
}

static inline void kernel_unlock(kiln_kernel *kernel) {
  pthread_mutex_unlock(&kernel->lock);
  fork_allow();
}

#endif
