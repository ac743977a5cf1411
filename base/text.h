#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include <stdbool.h>
#include <string.h>

/* The prefix is not empty. The lexer tries many on each token, and most differ at once. */
static inline bool starts_with(const char *text, const char *prefix) {
  return *text == *prefix && strncmp(text, prefix, strlen(prefix)) == 0;
}

#endif
