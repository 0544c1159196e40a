#include "core/target/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const char *text;
  double factor;
} unit_t;

/* Each list ends with a NULL text. Of prefixes, the longer must come first. */
static const unit_t multiples[] = {{"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40},
                                   {"Pi", 0x1p50}, {"K", 1e3},     {"M", 1e6},     {"G", 1e9},
                                   {"T", 1e12},    {"P", 1e15},    {"", 1},        {0}};
static const unit_t fractions[] = {
    {"m", 1e-3}, {"u", 1e-6}, {"\xc2\xb5", 1e-6}, {"\xce\xbc", 1e-6}, {"n", 1e-9}, {"", 1}, {0}};

static const struct {
  const unit_t *prefixes;
  unit_t units[7];
  const char *example;
} kinds[] = {
    [GED_QUANTITY_NUMBER] = {multiples, {{0}}, "a number"},
    [GED_QUANTITY_BYTES] = {multiples, {{"B", 1}, {"bytes", 1}}, "a size such as \"96GiB\""},
    [GED_QUANTITY_BYTES_PER_SECOND] =
        {multiples,
         {{"B/s", 1}, {"Bps", 1}, {"bit/s", 0.125}, {"bits/s", 0.125}},
         "a bandwidth such as \"25GB/s\" or \"200Gbit/s\""},
    [GED_QUANTITY_FLOPS_PER_SECOND] = {multiples,
                                       {{"FLOP/s", 1}, {"FLOPS", 1}, {"FLOPS/s", 1}, {"OPS", 1}},
                                       "a rate such as \"300TFLOP/s\""},
    [GED_QUANTITY_SECONDS] = {fractions, {{"s", 1}, {"sec", 1}}, "a time such as \"20us\""},
};

/* 0 if it is no unit of that kind. In "Gb/s" and "Gbps" the b is a bit, and "gb/s" could be
 * either. */
static double unit_factor(ged_quantity_t kind, const char *text) {
  if (!*text) return 1;
  for (const unit_t *prefix = kinds[kind].prefixes; prefix->text; prefix++) {
    size_t length = strlen(prefix->text);
    if (strncasecmp(text, prefix->text, length) != 0) continue;
    for (const unit_t *unit = kinds[kind].units; unit->text; unit++) {
      if (strcasecmp(text + length, unit->text) != 0) continue;
      bool is_bit =
          kind == GED_QUANTITY_BYTES_PER_SECOND && *unit->text == 'B' && text[length] == 'b';
      if (is_bit && islower((unsigned char)*text)) return 0;
      return prefix->factor * (is_bit ? 0.125 : unit->factor);
    }
  }
  return 0;
}

ged_status_t ged_quantity_parse(ged_quantity_t kind, const char *text, double *out) {
  char *rest, unit[16] = "";
  size_t length = 0;
  *out = strtod(text, &rest);
  bool has_number = rest != text && isfinite(*out);
  for (; *rest && length + 1 < sizeof unit; rest++)
    if (!isspace((unsigned char)*rest)) unit[length++] = *rest;
  double factor = has_number && !*rest ? unit_factor(kind, unit) : 0;
  *out *= factor;
  return factor ? GED_OK : ged_invalid("\"%.40s\" is not %s", text, kinds[kind].example);
}

const char *ged_quantity_text(ged_quantity_t kind, double value, ged_arena_t *arena) {
  if (kind == GED_QUANTITY_NUMBER) return ged_arena_printf(arena, "%.4g", value);
  const unit_t *best = NULL;
  for (const unit_t *prefix = kinds[kind].prefixes; prefix->text; prefix++) {
    bool suits = !*prefix->text || (prefix->text[1] == 'i') == (kind == GED_QUANTITY_BYTES);
    if (suits && prefix->factor <= value && (!best || prefix->factor > best->factor)) best = prefix;
  }
  return ged_arena_printf(arena, "%.4g %s%s", best ? value / best->factor : value,
                          best ? best->text : "", kinds[kind].units->text);
}
