/* The command-line parser of ged and gectl. A program lists its flags in a table, and parsing
 * stores each value in the variable that its row points to. --help, the manual pages and bash
 * completion are made from the same table, so they cannot disagree with it.
 *
 * A flag is typed as `--name value` or `--name=value`, and a boolean alone or with `=true` or
 * `=false`. A dash and an underscore within a name are the same. */
#pragma once
#include <stdint.h>
#include <stdio.h>

#include "core/base/arena.h"

typedef GED_VEC(const char *) ged_words_t;

/* Each kind with the type that it stores. */
typedef enum {
  GED_FLAG_BOOL,  /* int. */
  GED_FLAG_COUNT, /* uint32_t. */
  GED_FLAG_SIZE,  /* uint64_t; the number may end in KiB, MiB, GiB or TiB. */
  GED_FLAG_TEXT,  /* const char *. */
  GED_FLAG_LIST,  /* ged_words_t; each use adds one. */
} ged_flag_kind_t;

typedef struct {
  const char *name;
  ged_flag_kind_t kind;
  void *target; /* The variable that receives the value, of the kind's type. */
  const char *value_name, *help;
  char letter; /* The flag's short form, or 0. */
  /* Makes the value optional unless it is NULL: this is stored if the next word is a flag or a
   * file's name, or if there is none. */
  const char *bare;
  bool given; /* Set by parsing. */
} ged_flag_t;

/* Stores the flags among `words`, which ends in NULL, and lists the other words. Texts are
 * borrowed. */
GED_MUST_USE ged_status_t ged_flags_parse(ged_flag_t *flags, size_t count, char *const *words,
                                          ged_arena_t *arena, ged_words_t *out_operands);

/* The flag whose name is the first `length` bytes of `name`, or NULL. */
ged_flag_t *ged_flag_find(ged_flag_t *flags, size_t count, const char *name, size_t length);

/* Stores one value, as it would be typed. */
GED_MUST_USE ged_status_t ged_flag_set(const ged_flag_t *flag, const char *value,
                                       ged_arena_t *arena);

/* Prints a flag's entry for --help. */
void ged_flag_describe(FILE *out, const ged_flag_t *flag);
