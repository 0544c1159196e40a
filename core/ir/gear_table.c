#include "core/ir/gear_table.h"

#include <inttypes.h>

const char *ged_gear_text(const ged_gear_table_t *gears, size_t gear, ged_arena_t *arena) {
  enum { SHOWN = 16 };
  const char *text = "";
  for (size_t i = 0; i < gears->width && i < SHOWN; i++)
    text = ged_arena_printf(arena, "%s%s%" PRId64, text, i ? "," : "",
                            gears->values[gear * gears->width + i]);
  return gears->width > SHOWN ? ged_arena_printf(arena, "%s,...", text) : text;
}
