/* The words, numbers, sizes and types of the IR's text form. */
#pragma once
#include "core/ir/gears.h"

/* The names of a graph's dimensions. */
typedef struct ged_size_names {
  ged_map_t by_name;
  struct ged_size_names *outer;
} ged_size_names_t;

/* What any line may say of its node. */
typedef struct {
  ged_values_t controls;
  const char *stream_label;
  uint8_t batch_label;
} ged_marks_t;

/* Errors stick in the builder. After one, nothing is accepted, so every loop ends. */
typedef struct {
  ged_builder_t b;
  const char *at;
  ged_arena_t scratch;
  ged_map_t values;
  ged_map_t weights; /* Of all subgraphs too, since a name stands for the same bytes in each. */
  ged_size_names_t *sizes;
  ged_marks_t marks;
  bool in_fed_type; /* In a type of the root's, whose sizes must be known as a run starts. */
  int depth;        /* Of subgraphs and expressions together. */
} ged_parser_t;

/* Makes the error that `what` was expected here. */
void ged_scan_fail(ged_parser_t *p, const char *what);

/* These skip blanks. The first says whether the token was there, and the second insists. */
bool ged_scan_accept(ged_parser_t *p, const char *token);
void ged_scan_expect(ged_parser_t *p, const char *token);
bool ged_scan_at_word(ged_parser_t *p);

/* Goes one level deeper. False past the limit, or after any error. */
bool ged_scan_descend(ged_parser_t *p);

const char *ged_scan_name(ged_parser_t *p);
double ged_scan_real(ged_parser_t *p);
int64_t ged_scan_dim(ged_parser_t *p); /* An integer, a symbol or an expression. */
ged_attr_t ged_scan_dims(ged_parser_t *p);
ged_type_t ged_scan_type(ged_parser_t *p); /* An extent that is a new name becomes a symbol. */

/* A list in which each name is given to the dimension at its place. */
void ged_scan_new_sizes(ged_parser_t *p, const ged_dim_t *dims, int64_t count);
