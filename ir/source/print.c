/* Prints the source form as source that means the same.
 *
 * Each operation gets a line, and its value a `let` name, which unlike a variable leaves a literal a literal:
 *
 *   y[i] = x[i] * 2 + 1      let t0 = x[i]
 *                            let t1 = t0 * 2
 *                            let t2 = t1 + 1
 *                            y[i] = t2
 *
 * Literals, types and names are written where they are used, unless a name could mean another value by then.
 * An operation moves into its only user if that keeps the order of evaluation and the user is an assignment,
 * a header clause or a loop's condition. All of this depends only on the order of the operations, which
 * parsing keeps, so the text is a fixed point. */
#include "ir/source/symbols.h"
#include "ir/source/utf8.h"

#include <inttypes.h>
#include <string.h>

/* An expression nests no deeper than this, well within what the parser takes. */
enum { MAX_HEIGHT = 32 };

enum { BIND_POSTFIX = BIND_UNARY + 1 };

/* How one node is printed. */
typedef struct NodeFormat {
  int uses;
  int epoch;
  int height;    /* of the operations that have moved into it */
  int temporary; /* the number in its name, once its line is printed */
  bool has_line;
  bool needs_name;
  bool is_needed, is_dropped; /* in a header */
} NodeFormat;

typedef struct SourcePrinter {
  Text *text;
  const Literal *overrides;
  LIST(const Routine *) reached;
  const char **names; /* by routine, once it is reached */
  Symbols symbols;    /* the names that are taken, if the module has several files */

  /* For the current routine. */
  NodeFormat *plans; /* by node */
  int epoch;         /* advances wherever a name may change its meaning */
  bool *stem_in_use; /* whether a variable is named "t", that many underscores, and a digit */
  int stem_count;
  const char *stem;
  int temporaries;
} SourcePrinter;

static NodeFormat *plan_of(const SourcePrinter *printer, const Node *node) {
  return &printer->plans[node->id];
}

static const Literal *override_of(const SourcePrinter *printer, const Node *node) {
  if (node->kind != NODE_CONSTANT || !printer->overrides)
    return NULL;
  const Literal *value = &printer->overrides[node->variable->index];
  return value->element == KILN_NO_TYPE ? NULL : value;
}

/* A node's operands in the order of the text: a subscript's three come after the base, and may be NULL. */
static int operand_count(const Node *node) {
  return node->args.count + (node->kind == NODE_SUBSCRIPT ? 3 * node->subscripts.count : 0);
}

static const Node *operand_at(const Node *node, int i) {
  int inserted = operand_count(node) - node->args.count;
  if (i == 0 || i > inserted)
    return node->args.items[i ? i - inserted : 0];
  const Subscript *subscript = &node->subscripts.items[(i - 1) / 3];
  return (const Node *[]){subscript->start, subscript->size, subscript->until}[(i - 1) % 3];
}

/* Whether it has no effect and costs nothing, so that each user may repeat it. */
static bool is_atom(const Node *node) {
  switch (node->kind) {
  case NODE_LITERAL:
  case NODE_TYPE:
  case NODE_FUNCTION:
  case NODE_READ: return true;
  case NODE_APPLY: return node->op == OP_NEG && node->args.items[0]->kind == NODE_LITERAL;
  default: return false;
  }
}

static bool is_sized_type(const Node *node) {
  return node->kind == NODE_TYPE && node->args.count > 0;
}

/* The nodes that unpack one call are printed as one `let`, at the first of them. This is true of the
 * others. */
static bool is_later_part(const Node *node) {
  return node->kind == NODE_UNPACK && node->index > 0;
}

/* Planning */

static bool prints_operands(const SourcePrinter *printer, const Node *node) {
  return !plan_of(printer, node)->is_dropped && !override_of(printer, node) && !is_later_part(node);
}

static void note_variable(SourcePrinter *printer, const Variable *variable) {
  if (variable->name[0] != 't')
    return;
  size_t underscores = strspn(variable->name + 1, "_");
  char next = variable->name[1 + underscores];
  if (underscores < (size_t)printer->stem_count && next >= '0' && next <= '9')
    printer->stem_in_use[underscores] = true;
}

static void note_use(SourcePrinter *printer, const Node *user, const Node *node) {
  NodeFormat *plan = plan_of(printer, node);
  plan->uses++;
  bool may_change = (node->kind == NODE_READ && node->variable->varies) || is_sized_type(node);
  if (may_change && plan->epoch != printer->epoch)
    plan->needs_name = true;
  if (is_sized_type(node) && user->kind == NODE_TYPE)
    plan->needs_name = true;
  /* Only a name can be stored to, and `f32[...]` is a type. */
  if (user->kind == NODE_SUBSCRIPT && node == user->args.items[0] && node->kind != NODE_READ)
    plan->needs_name |= user->op != OP_LOAD || is_atom(node);
}

static void note_uses(SourcePrinter *printer, const NodeList *list) {
  for (int i = 0; i < list->count; i++) {
    const Node *node = list->items[i];
    plan_of(printer, node)->epoch = printer->epoch;
    if (node->kind != NODE_WHILE && prints_operands(printer, node))
      for (int j = 0; j < operand_count(node); j++)
        if (operand_at(node, j))
          note_use(printer, node, operand_at(node, j));
    if (node->kind == NODE_ASSIGN || node->kind == NODE_FOR || node->kind == NODE_CONSTANT)
      note_variable(printer, node->variable);
    printer->epoch += node->kind == NODE_ASSIGN || node->kind == NODE_FOR || node->kind == NODE_WHILE;
    if (node->kind == NODE_FOR || node->kind == NODE_WHILE || node->kind == NODE_IF) {
      note_uses(printer, &node->blocks[0]);
      if (node->kind == NODE_WHILE)
        note_use(printer, node, node->args.items[0]);
      note_uses(printer, &node->blocks[1]);
    }
  }
}

/* Drops what only overridden constants need. */
static void drop_overridden(SourcePrinter *printer, const NodeList *header) {
  for (int i = header->count - 1; i >= 0; i--) {
    const Node *node = header->items[i];
    NodeFormat *plan = plan_of(printer, node);
    plan->is_dropped &= !plan->is_needed && node->kind != NODE_UNPACK;
    for (int j = 0; j < operand_count(node); j++) {
      if (!operand_at(node, j))
        continue;
      NodeFormat *operand = plan_of(printer, operand_at(node, j));
      if (prints_operands(printer, node))
        operand->is_needed = true;
      else
        operand->is_dropped = true;
    }
  }
}

/* Folds the last of the `lines` into the expression of `user`, and repeats while the last line is its next
 * operand from the right. */
static void absorb_operands(SourcePrinter *printer, const Node *user, NodeList *lines) {
  NodeFormat *into = plan_of(printer, user);
  for (int i = operand_count(user) - 1; i >= 0 && lines->count > 0; i--) {
    const Node *last = lines->items[lines->count - 1];
    NodeFormat *plan = plan_of(printer, last);
    if (last != operand_at(user, i) || last->kind == NODE_UNPACK || plan->uses != 1 || plan->needs_name ||
        plan->height == MAX_HEIGHT)
      continue;
    plan->has_line = false;
    into->height = into->height > plan->height ? into->height : plan->height + 1;
    lines->count--;
  }
}

static bool needs_line(const SourcePrinter *printer, const Node *node) {
  const NodeFormat *plan = plan_of(printer, node);
  return !plan->is_dropped &&
         (!is_atom(node) || plan->needs_name || (is_sized_type(node) && plan->uses == 0));
}

/* The nodes of a list that get lines. */
static NodeList choose_lines(SourcePrinter *printer, const NodeList *list, bool nests) {
  NodeList lines = {0};
  for (int i = 0; i < list->count; i++) {
    Node *node = list->items[i];
    NodeFormat *plan = plan_of(printer, node);
    plan->has_line = needs_line(printer, node);
    if (!plan->has_line)
      continue;
    bool absorbs = nests ? !is_atom(node) : node->kind == NODE_ASSIGN || node->kind == NODE_UNPACK;
    if (absorbs && prints_operands(printer, node))
      absorb_operands(printer, node, &lines);
    PUSH(printer->text->arena, lines, node);
  }
  return lines;
}

static void plan_routine(SourcePrinter *printer, const Routine *routine) {
  Arena *arena = printer->text->arena;
  printer->plans = NEW_ARRAY(arena, NodeFormat, routine->node_count);
  printer->stem_count = routine->variable_count + 1;
  printer->stem_in_use = NEW_ARRAY(arena, bool, printer->stem_count);
  printer->temporaries = 0;
  for (int i = 0; i < routine->arguments.count; i++)
    note_variable(printer, routine->arguments.items[i]);
  for (int i = 0; i < routine->parameters.count; i++)
    note_variable(printer, routine->parameters.items[i].variable);
  for (int i = 0; i < routine->dimensions.count; i++)
    note_variable(printer, routine->dimensions.items[i]);
  drop_overridden(printer, &routine->header);
  note_uses(printer, &routine->header);
  note_uses(printer, &routine->body);

  Text stem = {.arena = arena};
  text_append(&stem, "t");
  for (int i = 0; printer->stem_in_use[i]; i++)
    text_append(&stem, "_");
  printer->stem = stem.data;
}

/* Expressions */

static void print_expression(SourcePrinter *printer, const Node *node);

static void put(SourcePrinter *printer, const char *string) {
  text_append(printer->text, "%s", string);
}

static int binding_of(const Node *node) {
  if (node->kind == NODE_APPLY && op_table[node->op].binding != BIND_NONE)
    return op_table[node->op].binding;
  bool has_else = node->kind == NODE_SUBSCRIPT && node->op == OP_LOAD && node->args.count > 1;
  return has_else ? BIND_NONE : BIND_POSTFIX;
}

/* Writes a use of `node` where anything that binds less strongly than `binding` needs parentheses. */
static void print_operand(SourcePrinter *printer, const char *before, const Node *node, int binding) {
  put(printer, before);
  if (plan_of(printer, node)->has_line) {
    text_append(printer->text, "%s%d", printer->stem, plan_of(printer, node)->temporary);
    return;
  }
  bool needs_parentheses = binding_of(node) < binding;
  put(printer, needs_parentheses ? "(" : "");
  print_expression(printer, node);
  put(printer, needs_parentheses ? ")" : "");
}

/* The args from `first` on, with commas between them, and `before` in front if there are any. */
static void print_args(SourcePrinter *printer, const char *before, const Node *node, int first) {
  for (int i = first; i < node->args.count; i++)
    print_operand(printer, i == first ? before : ", ", node->args.items[i], BIND_NONE);
}

static void print_call(SourcePrinter *printer, const char *name, const Node *node) {
  text_append(printer->text, "%s(", name);
  print_args(printer, "", node, 0);
  put(printer, ")");
}

/* The printed text is one file. So a function gets underscores after its name while that is another
 * routine's, or is a built-in's that another file may call. */
static const char *unique_name(SourcePrinter *printer, const Routine *routine) {
  for (const char *name = routine->name;; name = arena_format(printer->text->arena, "%s_", name)) {
    Symbol *symbol = symbols_intern(&printer->symbols, name, strlen(name));
    if (routine->is_kernel || (!symbol->names_routine && symbol->builtin == OP_COUNT)) {
      symbol->names_routine = true;
      return name;
    }
  }
}

/* Returns the routine's name in the printed text. */
static const char *reach(SourcePrinter *printer, const Routine *routine) {
  const char **name = &printer->names[routine->index];
  if (!*name) {
    PUSH(printer->text->arena, printer->reached, routine);
    *name = printer->symbols.slots ? unique_name(printer, routine) : routine->name;
  }
  return *name;
}

static void print_application(SourcePrinter *printer, const Node *node) {
  const OpInfo *info = &op_table[node->op];
  Node *const *args = node->args.items;
  if (node->op == OP_CAST) {
    put(printer, kiln_type_name(args[1]->type));
    print_operand(printer, "(", args[0], BIND_NONE);
    put(printer, ")");
  } else if (info->binding == BIND_NONE) {
    print_call(printer, info->spelling, node);
  } else if (info->binding == BIND_UNARY) {
    print_operand(printer, info->spelling, args[0], BIND_POSTFIX);
  } else {
    print_operand(printer, "", args[0], info->binding + (info->binding == BIND_COMPARE));
    text_append(printer->text, " %s", info->spelling);
    print_operand(printer, " ", args[1], info->binding + 1);
  }
}

static void print_place(SourcePrinter *printer, const Node *node) {
  print_operand(printer, "", node->args.items[0], BIND_POSTFIX);
  put(printer, "[");
  for (int i = 0; i < node->subscripts.count; i++) {
    const Subscript *subscript = &node->subscripts.items[i];
    put(printer, i ? ", " : "");
    if (subscript->start)
      print_operand(printer, "", subscript->start, BIND_NONE);
    else
      put(printer, subscript->kind == SUBSCRIPT_ALL ? ":" : "None");
    if (subscript->size)
      print_operand(printer, " +: ", subscript->size, BIND_NONE);
    if (subscript->until)
      print_operand(printer, " until ", subscript->until, BIND_NONE);
  }
  put(printer, "]");
}

static void print_access(SourcePrinter *printer, const Node *node) {
  if (is_atomic(node->op)) {
    text_append(printer->text, "%s(", op_table[node->op].spelling);
    print_place(printer, node);
    print_args(printer, ", ", node, 1);
    put(printer, ")");
    return;
  }
  print_place(printer, node);
  if (node->op == OP_STORE)
    print_args(printer, " = ", node, 1);
  else if (node->args.count > 1)
    print_operand(printer, " else ", node->args.items[1], BIND_UNARY);
}

static void print_expression(SourcePrinter *printer, const Node *node) {
  switch (node->kind) {
  case NODE_LITERAL: text_append(printer->text, "%s", literal_text(node->literal).text); break;
  case NODE_TYPE:
    put(printer, kiln_type_name(node->type));
    print_args(printer, "[", node, 0);
    put(printer, node->args.count ? "]" : "");
    break;
  case NODE_FUNCTION: put(printer, reach(printer, node->callee)); break;
  case NODE_READ: put(printer, node->variable->name); break;
  case NODE_APPLY: print_application(printer, node); break;
  case NODE_CALL: print_call(printer, reach(printer, node->callee), node); break;
  case NODE_SUBSCRIPT: print_access(printer, node); break;
  default: print_args(printer, "", node, 0); break;
  }
}

void source_print_label(const char *label, Text *text) {
  static const char escaped[] = "\n\r\t\"\\";
  static const char escapes[] = "nrt\"\\";
  text_append(text, "\"");
  while (*label) {
    Character character = utf8_decode(label);
    const char *special = strchr(escaped, *label);
    if (special)
      text_append(text, "\\%c", escapes[special - escaped]);
    else if (is_printable(character))
      text_append(text, "%.*s", character.size, label);
    else
      for (int i = 0; i < character.size; i++)
        text_append(text, "\\x%02x", (unsigned char)label[i]);
    label += character.size;
  }
  text_append(text, "\"");
}

/* Statements */

static void print_block(SourcePrinter *printer, const NodeList *list, int depth);

static void start_line(SourcePrinter *printer, int depth) {
  text_append(printer->text, "\n%*s", 2 * depth, "");
}

/* `nodes` starts with a value, or with all the parts of an unpacking. Returns how many it has named. */
static int print_let(SourcePrinter *printer, Node *const *nodes) {
  int count = nodes[0]->kind == NODE_UNPACK ? nodes[0]->count : 1;
  for (int i = 0; i < count; i++) {
    plan_of(printer, nodes[i])->temporary = printer->temporaries++;
    print_operand(printer, i ? ", " : "let ", nodes[i], BIND_NONE);
  }
  put(printer, " = ");
  print_expression(printer, nodes[0]);
  return count;
}

static void print_constant(SourcePrinter *printer, const Node *node) {
  bool is_tuned = node->variable->kind == VARIABLE_TUNE;
  text_append(printer->text, is_tuned ? "tune %s = [" : "const %s = ", node->variable->name);
  const Literal *value = override_of(printer, node);
  if (value)
    text_append(printer->text, "%s", literal_text(*value).text);
  else
    print_args(printer, "", node, 0);
  put(printer, is_tuned ? "]" : "");
}

static void print_for(SourcePrinter *printer, const Node *node, int depth) {
  static const char *const before[] = {" in ", " .. ", " step "};
  text_append(printer->text, "%sfor %s", node->is_unrolled ? "unroll " : "", node->variable->name);
  for (int i = 0; i < node->args.count && i < COUNT_OF(before); i++)
    print_operand(printer, before[i], node->args.items[i], BIND_NONE);
  put(printer, " ");
  print_block(printer, &node->blocks[0], depth);
}

static void print_while(SourcePrinter *printer, const Node *node, int depth) {
  NodeList lines = choose_lines(printer, &node->blocks[0], true);
  absorb_operands(printer, node, &lines);
  put(printer, "while ");
  for (int i = 0; i < lines.count;) {
    i += print_let(printer, &lines.items[i]);
    start_line(printer, depth + 3);
  }
  print_args(printer, "", node, 0);
  put(printer, " ");
  print_block(printer, &node->blocks[1], depth);
}

static void print_if(SourcePrinter *printer, const Node *node, int depth) {
  print_args(printer, "if ", node, 0);
  put(printer, " ");
  print_block(printer, &node->blocks[0], depth);
  bool has_else = false;
  for (int i = 0; i < node->blocks[1].count; i++)
    has_else |= needs_line(printer, node->blocks[1].items[i]);
  if (has_else) {
    put(printer, " else ");
    print_block(printer, &node->blocks[1], depth);
  }
}

/* Returns false, and prints nothing, if the node is a value that needs a `let`. */
static bool print_statement(SourcePrinter *printer, const Node *node, int depth) {
  switch (node->kind) {
  case NODE_ASSIGN:
    put(printer, node->variable->name);
    print_args(printer, " = ", node, 0);
    return true;
  case NODE_FOR: print_for(printer, node, depth); return true;
  case NODE_WHILE: print_while(printer, node, depth); return true;
  case NODE_IF: print_if(printer, node, depth); return true;
  case NODE_RETURN:
    put(printer, "return");
    print_args(printer, " ", node, 0);
    return true;
  case NODE_PRINT:
    put(printer, "print(");
    source_print_label(node->label, printer->text);
    print_args(printer, ", ", node, 0);
    put(printer, ")");
    return true;
  case NODE_ASSERT:
    print_args(printer, "assert(", node, 0);
    if (node->label) {
      put(printer, ", ");
      source_print_label(node->label, printer->text);
    }
    put(printer, ")");
    return true;
  default: {
    bool has_effect = node->kind == NODE_CALL || (node->kind == NODE_SUBSCRIPT && node->op != OP_LOAD);
    if (!has_effect || plan_of(printer, node)->uses > 0)
      return false;
    print_expression(printer, node);
    return true;
  }
  }
}

static void print_block(SourcePrinter *printer, const NodeList *list, int depth) {
  NodeList lines = choose_lines(printer, list, false);
  put(printer, "{");
  for (int i = 0; i < lines.count;) {
    start_line(printer, depth + 1);
    i += print_statement(printer, lines.items[i], depth + 1) ? 1 : print_let(printer, &lines.items[i]);
  }
  start_line(printer, depth);
  put(printer, "}");
}

/* Routines */

static void print_header(SourcePrinter *printer, const NodeList *header) {
  NodeList lines = choose_lines(printer, header, true);
  for (int i = 0; i < lines.count; i++) {
    const Node *node = lines.items[i];
    start_line(printer, 1);
    if (node->kind == NODE_CONSTANT)
      print_constant(printer, node);
    else if (node->kind == NODE_REQUIRE || node->kind == NODE_GRID)
      print_args(printer, node->kind == NODE_GRID ? "grid " : "require ", node, 0);
    else
      i += print_let(printer, &lines.items[i]) - 1;
  }
  start_line(printer, 0);
}

static void print_parameter(SourcePrinter *printer, const kiln_parameter *parameter) {
  const char *role = parameter->role == KILN_OUT ? "out " : parameter->role == KILN_INOUT ? "inout " : "";
  text_append(printer->text, "%s%s: %s", role, parameter->name, kiln_type_name(parameter->type));
  if (parameter->role == KILN_SCALAR)
    return;
  put(printer, "[");
  for (int axis = 0; axis < parameter->rank; axis++) {
    put(printer, axis ? ", " : "");
    if (parameter->dimensions[axis])
      put(printer, parameter->dimensions[axis]);
    else
      text_append(printer->text, "%" PRId64, parameter->shape[axis]);
  }
  put(printer, "]");
}

/* Prints a virtual tensor's steps as comments, since the language has no syntax for them. */
static void print_steps(SourcePrinter *printer, const Routine *kernel, const Parameter *parameter) {
  static const char *const names[] = {"load",   "store", "scalar", "position", "inside",
                                      "stored", "call",  "cast",   "part",     "select"};
  for (int i = 0; i < parameter->steps.count; i++) {
    const VirtualStep *step = &parameter->steps.items[i];
    text_append(printer->text, "# %s, step %d: %s %s", parameter->declared.name, i,
                kiln_type_name(step->type), step->function ? step->function->name : names[step->kind]);
    if (step->kind <= STEP_POSITION)
      text_append(printer->text, " %s", kernel->parameters.items[step->parameter].declared.name);
    for (int j = 0; j < step->operand_count; j++)
      text_append(printer->text, "%s%d", j ? ", " : " of ", step->operands[j]);
    if (step->granule > 1)
      text_append(printer->text, " times %d", step->granule);
    if (step->axes)
      text_append(printer->text, " on axes 0x%x", step->axes);
    if (step->part)
      text_append(printer->text, " in %d", step->part - 1);
    put(printer, "\n");
  }
}

static void print_routine(SourcePrinter *printer, const Routine *routine) {
  plan_routine(printer, routine);
  for (int i = 0; i < routine->parameters.count; i++)
    print_steps(printer, routine, &routine->parameters.items[i]);
  text_append(printer->text, "%s %s(", routine->is_kernel ? "kernel" : "\nfn", reach(printer, routine));
  for (int i = 0; i < routine->arguments.count; i++)
    text_append(printer->text, "%s%s", i ? ", " : "", routine->arguments.items[i]->name);
  for (int i = 0; i < routine->parameters.count; i++) {
    put(printer, i ? ", " : "");
    print_parameter(printer, &routine->parameters.items[i].declared);
  }
  put(printer, routine->is_kernel ? ")" : ") ");
  if (routine->is_kernel)
    print_header(printer, &routine->header);
  print_block(printer, &routine->body, 0);
  put(printer, "\n");
}

void source_print(const Routine *kernel, const Literal *overrides, Text *text) {
  SourcePrinter printer = {.text = text, .overrides = overrides};
  printer.names = NEW_ARRAY(text->arena, const char *, kernel->module->routines.count);
  if (kernel->module->files.count > 1)
    printer.symbols = symbols_create(text->arena, false);
  reach(&printer, kernel);
  for (int i = 0; i < printer.reached.count; i++)
    print_routine(&printer, printer.reached.items[i]);
}
