/* The source form: kernels as their authors wrote them, before types and sizes are known.
 *
 * The builder makes it, for the parser and for C callers alike. A routine is a list of nodes in the order in
 * which they run, and an operand is an earlier node of the same or an enclosing list, so no expression is a
 * deep tree. Names are already resolved. ir/elaborate turns it into typed SSA, once per specialisation. */
#ifndef KILN_IR_SOURCE_SOURCE_H
#define KILN_IR_SOURCE_SOURCE_H

#include "base/arena.h"
#include "ir/launch.h"
#include "ir/limits.h"
#include "ir/ops.h"

#include <kiln/kernel.h>
#include <stdatomic.h>

typedef struct Routine Routine;

/* A place in a module. Functions are inlined, so an op of the typed IR also knows the chain of calls that led
 * to its place. That chain lives in the IR's arena. The source form and a kernel's header have none, so their
 * locations may be kept for as long as the module is. */
typedef struct Location {
  uint32_t offset;             /* in bytes of the text; from the C builder, the number of the builder call */
  uint32_t file;               /* among the module's */
  const struct CallSite *call; /* the call of the `fn` that holds the offset, or NULL in the kernel itself */
} Location;

typedef struct CallSite {
  const Routine *callee;
  Location location;
} CallSite;

/* Whether two locations are the same text, by whichever calls they were reached. */
static inline bool same_place(Location a, Location b) {
  return a.file == b.file && a.offset == b.offset;
}

/* The place in the kernel's own text that `location` was inlined into. */
static inline Location location_in_kernel(Location location) {
  while (location.call)
    location = location.call->location;
  return location;
}

typedef enum VariableKind {
  VARIABLE_LOCAL,     /* declared by its first assignment */
  VARIABLE_INDEX,     /* of a `for`; read-only */
  VARIABLE_ARGUMENT,  /* of a function */
  VARIABLE_PARAMETER, /* of a kernel; a scalar one may be assigned */
  VARIABLE_DIMENSION, /* read-only, as are the next two */
  VARIABLE_CONST,
  VARIABLE_TUNE,
} VariableKind;

typedef struct Variable {
  const char *name;
  VariableKind kind;
  int id;      /* dense within the routine */
  int index;   /* among the routine's arguments, parameters, dimensions or constants */
  bool varies; /* it is assigned after it is declared, or a loop's index hides its name */
} Variable;

typedef struct Node Node;
typedef LIST(Node *) NodeList;

typedef enum SubscriptKind {
  SUBSCRIPT_INDEX,    /* `start`: a scalar or a tile */
  SUBSCRIPT_WINDOW,   /* `start +: size`, perhaps with `until` */
  SUBSCRIPT_ALL,      /* `:` */
  SUBSCRIPT_NEW_AXIS, /* `None` */
} SubscriptKind;

typedef struct Subscript {
  SubscriptKind kind;
  Location location;
  Node *start, *size, *until;
} Subscript;

typedef enum NodeKind {
  NODE_LITERAL,   /* `literal` */
  NODE_TYPE,      /* `type`, with `args` as its sizes: f32, or wide[A, B] */
  NODE_FUNCTION,  /* `callee` as a value: the first argument of reduce and scan */
  NODE_READ,      /* the value that `variable` has now */
  NODE_APPLY,     /* the operator or built-in `op` on `args`, in source order; a cast's are (value, type) */
  NODE_CALL,      /* `callee` on `args` */
  NODE_UNPACK,    /* value `index` of args[0], which must have exactly `count` values */
  NODE_SUBSCRIPT, /* `op` on args[0][subscripts]. OP_LOAD also views a tile, and may have its `else` value as
                     args[1]. The values of OP_STORE and the atomics follow args[0]. */
  NODE_ASSIGN,    /* `variable` = args[0]; `declares` on a local's first assignment */
  NODE_FOR,       /* `variable` in args[0] .. args[1], with a step if there is an args[2]; runs blocks[0], at
                     compile time if it `is_unrolled` */
  NODE_WHILE,     /* runs blocks[0], which computes args[0], then blocks[1] if that is true */
  NODE_IF,        /* on args[0]: blocks[0], else blocks[1] */
  NODE_RETURN,    /* `args`; the last node of its list */
  NODE_PRINT,     /* `label` and args[0] */
  NODE_ASSERT,    /* args[0], with `label` as its message unless that is NULL */
  /* Only in a kernel's header. */
  NODE_CONSTANT, /* `variable`: a `const` with the value args[0], or a `tune` with the candidates `args` */
  NODE_REQUIRE,  /* args[0] */
  NODE_GRID,     /* one to three `args` */
} NodeKind;

struct Node {
  NodeKind kind;
  int id; /* dense within the routine */
  Location location;
  NodeList args;
  union {
    Literal literal;
    kiln_type type;
    const Routine *callee;
    const char *label;
    struct {
      Opcode op;
      LIST(Subscript) subscripts;
    };
    struct {
      int index, count;
    };
    struct {
      const Variable *variable;
      bool declares, is_unrolled;
      NodeList *blocks;
    };
  };
};

typedef enum StepKind {
  STEP_LOAD,     /* from `parameter`, which has only the virtual tensor's `axes`, at the same subscripts */
  STEP_STORE,    /* operands[0], likewise */
  STEP_SCALAR,   /* `parameter` */
  STEP_POSITION, /* the scalar `parameter`, plus the position on each of `axes` times a following scalar */
  STEP_INSIDE,   /* whether each element is in bounds on `axes` */
  STEP_STORED,   /* what the kernel stores */
  STEP_CALL,     /* `function`, of any module, on `operands` with narrow floats widened; cast to `type` */
  STEP_CAST,     /* operands[0] to `type` */
  STEP_PART,     /* begins a part of one of the `axes`; it gives whether each element is at or past that */
  STEP_SELECT,   /* operands[1] where operands[0] is true, else operands[2] */
} StepKind;

enum { MAX_STEP_OPERANDS = 8, MAX_VIRTUAL_STEPS = 255 };

/* A *virtual* tensor has only a shape. Each load or store of it runs a list of steps instead, and a load
 * gives the last one's value. That is how other work is fused into a kernel; no source text can ask for it. A
 * step has no padding, so it can be hashed.
 *
 * A step that is in a *part* sees the subscripts less the part's start, which is the part's operand times its
 * `granule`, or 0 without one. A start that is a parameter lies within the axis. A tensor there has a size of its own on that axis. */
typedef struct VirtualStep {
  const Routine *function;
  uint8_t operands[MAX_STEP_OPERANDS]; /* earlier steps */
  uint8_t kind, type, operand_count, parameter;
  uint16_t axes; /* one bit each */
  uint8_t part;  /* 1 more than the STEP_PART that it is in, or 0 */
  uint8_t granule;
} VirtualStep;

typedef struct Parameter {
  kiln_parameter declared;
  int dimension[KILN_MAX_RANK]; /* each axis's index among the kernel's dimensions, or -1 for a number */
  const Variable *variable;
  Location location;
  LIST(VirtualStep) steps; /* if it is virtual */
} Parameter;

/* A kernel or a function. */
struct Routine {
  const char *name;
  const kiln_module *module;
  Location location;
  bool is_kernel;
  int index; /* among the module's routines */
  int node_count, variable_count;
  NodeList body;

  LIST(const Variable *) arguments; /* of a function */

  /* Of a kernel. */
  LIST(Parameter) parameters;
  LIST(const Variable *) dimensions;
  NodeList header;    /* the clauses and their operands, with exactly one NODE_GRID; the body uses none */
  NodeList constants; /* the header's NODE_CONSTANT nodes, in order */
};

typedef struct SourceFile {
  const char *name; /* as errors show it */
  const char *path; /* absolute, if the text came from a file; otherwise NULL */
  const char *text; /* NULL for the calls of the C builder */
  size_t size;
  LIST(uint32_t) line_starts; /* each line's offset */
  Location imported_at;       /* the first import of it, unless it is the module's first file */
  bool is_parsed;
} SourceFile;

/* A file that is compiled into the library. A list of them ends with one that has no name. */
typedef struct EmbeddedFile {
  const char *name, *text;
} EmbeddedFile;

/* One file, and all that it imports. */
struct kiln_module {
  Arena arena;
  atomic_int references;
  const char *name;
  LIST(SourceFile *) files; /* its own comes first */
  LIST(Routine *) routines; /* of all files */
  LIST(Routine *) kernels;  /* of its own */
  bool is_prelude;

  /* Where imports are found. With neither, they are refused. */
  bool reads_files;
  const EmbeddedFile *embedded;
};

static inline const SourceFile *file_of(const kiln_module *module, Location location) {
  return module->files.items[location.file];
}

/* A module with one reference and no file. The name is copied. */
kiln_status module_create(const char *name, kiln_module **module);

/* Copies the name, and the text without its byte order mark. `text` may be NULL. */
kiln_status module_add_file(kiln_module *module, const char *name, const char *text, size_t size);

/* As kiln_module_parse, for one of `files`, which may import the others by their names. */
kiln_status parse_embedded(const EmbeddedFile *files, const EmbeddedFile *file, kiln_module **module);

/* As kiln_module_parse, for the text of ir/prelude, which can also call the ops that are FOR_PRELUDE. */
kiln_status parse_prelude(const char *text, kiln_module **module);

void module_retain(kiln_module *module);

/* The kernel or function of that name in the module's own file, or NULL. */
const Routine *module_find(const kiln_module *module, const char *name);

/* Appends "file:line:column: remark: " and the words, with the line and a caret below. */
void append_remark(const kiln_module *module, Location location, const char *words, Text *text);

/* Sets the message to "file:line:column: error: ...", with the line and a caret below, and then a note for
 * each call site, innermost first, or else for each import that led to the file. Returns `status`. */
kiln_status fail_at(const kiln_module *module, Location location, kiln_status status, const char *format, ...)
    PRINTF_LIKE(4);
kiln_status vfail_at(const kiln_module *module, Location location, kiln_status status, const char *format,
                     va_list arguments);

/* The two parts of such a message that show the place: "file:line:column", and the line and the caret, each
 * after a line break. The second is empty for a module from the C builder. They throw. */
const char *location_position(Arena *arena, const kiln_module *module, Location location);
const char *location_excerpt(Arena *arena, const kiln_module *module, Location location);

/* The line that holds `location`, from 1. In a module from the C builder, each builder call counts as a
 * line. */
int line_number(const kiln_module *module, Location location);

/* Appends a kernel and the functions that it reaches as source, one operation a line and with no import.
 * `overrides` is NULL, or has an entry per constant that replaces its value or candidates unless its element
 * is KILN_NO_TYPE. Parsing the text and printing it again gives the same text. */
void source_print(const Routine *kernel, const Literal *overrides, Text *text);

/* Appends `label` as a string literal. */
void source_print_label(const char *label, Text *text);

#endif
