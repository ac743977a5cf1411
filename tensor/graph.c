#include "tensor/backend.h"

#include <stdlib.h>

Term *term_create(kiln_backend *backend, TermKind kind, kiln_type type, int64_t size, int operand_room) {
  Term *term = malloc(sizeof *term + (size_t)operand_room * sizeof(Edge));
  if (!term)
    return NULL;
  *term = (Term){.kind = kind, .type = type, .size = size};
  if (kind == TERM_MEMORY)
    return term;
  term->older = backend->newest;
  if (term->older)
    term->older->newer = term;
  backend->newest = term;
  return term;
}

void term_use(Term *term, Term *operand, const Strided *layout) {
  term->operands[term->operand_count++] = (Edge){operand, *layout};
  operand->uses++;
  if (term->depth <= operand->depth)
    term->depth = operand->depth + 1;
}

Term *term_copy_of(kiln_backend *backend, const Edge *edge, kiln_type type) {
  Term *copy = term_create(backend, TERM_MAP, type, layout_size(&edge->layout), 1);
  if (copy)
    term_use(copy, edge->term, &edge->layout);
  return copy;
}

/* Terms that have died, linked through `older`. */
typedef struct Sweep {
  kiln_backend *backend;
  Term *dead;
} Sweep;

static void leave_pending(kiln_backend *backend, Term *term) {
  if (!is_pending(term))
    return;
  *(term->newer ? &term->newer->older : &backend->newest) = term->older;
  if (term->older)
    term->older->newer = term->newer;
  term->kind = TERM_MEMORY;
  term->depth = 0;
}

/* The pin keeps a term from being listed twice. */
static void list_dead(Sweep *sweep, Term *term) {
  leave_pending(sweep->backend, term);
  term->pins++;
  term->older = sweep->dead;
  sweep->dead = term;
}

static Term *written_term(const Task *task, int parameter) {
  return task->written >> parameter & 1 ? task->args[parameter].edge.term : NULL;
}

/* A task writes all its terms or none, so they die together. */
static void list_if_dead(Sweep *sweep, Term *term) {
  const Task *task = term->task;
  if (!is_dead(term))
    return;
  if (!task) {
    list_dead(sweep, term);
    return;
  }
  for (int i = 0; i < task->arg_count; i++)
    if (written_term(task, i) && !is_dead(written_term(task, i)))
      return;
  for (int i = 0; i < task->arg_count; i++)
    if (written_term(task, i) && is_pending(written_term(task, i)))
      list_dead(sweep, written_term(task, i));
}

static void drop_use(Sweep *sweep, Term *term) {
  term->uses--;
  list_if_dead(sweep, term);
}

static void drop_edges(Sweep *sweep, Term *term) {
  while (term->operand_count)
    drop_use(sweep, term->operands[--term->operand_count].term);
  Task *task = term->task;
  for (int i = 0; task && i < task->arg_count; i++)
    if (written_term(task, i))
      written_term(task, i)->task = NULL;
    else if (task->args[i].edge.term)
      drop_use(sweep, task->args[i].edge.term);
  free(task);
}

static bool is_foreign(const kiln_handle *handle) {
  return handle && (handle->whole ? handle->whole : handle)->release;
}

static void free_dead(Sweep *sweep) {
  while (sweep->dead) {
    Term *term = sweep->dead;
    sweep->dead = term->older;
    drop_edges(sweep, term);
    if (!is_foreign(term->handle)) {
      kiln_handle_release(term->handle);
      term->handle = NULL;
    }
    if (--term->pins)
      continue;
    free(term->scheme);
    if (term->handle) {
      term->older = sweep->backend->foreign;
      sweep->backend->foreign = term;
    } else {
      free(term);
    }
  }
}

void term_collect(kiln_backend *backend, Term *term) {
  Sweep sweep = {.backend = backend};
  list_if_dead(&sweep, term);
  free_dead(&sweep);
}

void terms_complete(kiln_backend *backend, Term *const *terms, kiln_handle *const *handles, int count) {
  Sweep sweep = {.backend = backend};
  /* One of them may be another's only user, or be dead already. */
  for (int i = 0; i < count; i++) {
    terms[i]->uses++;
    terms[i]->handle = handles[i];
    leave_pending(backend, terms[i]);
  }
  for (int i = 0; i < count; i++)
    drop_edges(&sweep, terms[i]);
  for (int i = 0; i < count; i++)
    drop_use(&sweep, terms[i]);
  free_dead(&sweep);
}
