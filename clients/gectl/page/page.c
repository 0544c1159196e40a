#include "clients/gectl/page/page.h"

#include "clients/gectl/output.h"
#include "clients/gectl/page/data.h"
#include "core/base/embed.h"
#include "core/base/wire.h"

GED_EMBED(ged_page_markup, GED_PAGE_FOLDER "/page.html");
GED_EMBED(ged_page_drawing, GED_PAGE_FOLDER "/drawing.js");
GED_EMBED(ged_page_answer, GED_PAGE_FOLDER "/answer.js");
GED_EMBED(ged_page_programs, GED_PAGE_FOLDER "/programs.js");

/* With no "<" left, no name can end the element that holds the data. */
static int write_escaped(const char *text, size_t size, void *out) {
  for (size_t i = 0; i < size; i++) {
    if (text[i] == '<')
      fputs("\\u003c", out);
    else
      fputc_unlocked(text[i], out);
  }
  return 0;
}

/* A file's name may be any bytes, and JSON takes only UTF-8. */
static json_t *text_of(const char *bytes, ged_arena_t *arena) {
  char *text = ged_arena_strdup(arena, bytes);
  if (!ged_is_text(text, strlen(text)))
    for (char *at = text; *at; at++)
      if (*at & 0x80) *at = '?';
  return json_string(text);
}

/* Consumes `data`. */
static ged_status_t write_page(const char *path, const char *name, json_t *data,
                               ged_arena_t *arena) {
  ged_output_t page;
  ged_status_t status = ged_output_open(path, arena, &page);
  if (status) {
    json_decref(data);
    return status;
  }
  json_object_set_new(data, "name", text_of(name, arena));
  fprintf(page.stream, "%s<script id=\"data\" type=\"application/json\">", ged_page_markup);
  int failed =
      json_dump_callback(data, write_escaped, page.stream, JSON_COMPACT | JSON_REAL_PRECISION(9));
  json_decref(data);
  fprintf(page.stream, "</script>\n<script>\n%s%s%s</script>\n", ged_page_drawing, ged_page_answer,
          ged_page_programs);
  if (!failed) return ged_output_commit(&page);
  ged_output_discard(&page);
  return ged_error(GED_RESOURCE_EXHAUSTED, "out of memory");
}

ged_status_t ged_page_write(const char *path, const char *name, const ged_plan_t *plan,
                            const Ged__V1__BuildGraphResponse *build, ged_arena_t *arena) {
  return write_page(path, name, ged_page_data(plan, build), arena);
}

ged_status_t ged_page_write_refusal(const char *path, const char *name, const char *refusal,
                                    ged_arena_t *arena) {
  return write_page(path, name, json_pack("{so}", "refusal", text_of(refusal, arena)), arena);
}
