#include "core/api/field_comments.h"

#include <string.h>

const char *ged_schema_comment(const char *schema, const ProtobufCMessageDescriptor *message,
                               const ProtobufCFieldDescriptor *field, ged_arena_t *arena) {
  const char *start = strstr(schema, ged_arena_printf(arena, "message %s {", message->short_name));
  const char *declaration = ged_arena_printf(arena, " %s = %u;", field->name, field->id);
  const char *comment = "";
  for (char *rest = ged_arena_strdup(arena, start ? start : ""); rest;) {
    const char *line = strsep(&rest, "\n");
    line += strspn(line, " ");
    if (strncmp(line, "//", 2) == 0)
      comment = ged_arena_printf(arena, "%s%s", comment, line + 2);
    else if (strstr(line, declaration))
      break;
    else
      comment = "";
  }
  return comment + strspn(comment, " ");
}
