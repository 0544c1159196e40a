/* bench_pack FILE.csv CAPACITY: places the buffers of a table as the compiler would, with a larger
 * budget, and prints the table with an offset column. Exits with 1 if they do not fit.
 *
 * The columns are id, lower, upper and size, in any order; a buffer lives from lower up to upper.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/os/file.h"
#include "core/plan/offset_assignment.h"

enum { LOWER, UPPER, SIZE, COLUMNS };
static const char *const column_names[COLUMNS] = {"lower", "upper", "size"};
static const int64_t budget = 20000000000;

typedef struct {
  ged_arena_t arena;
  GED_VEC(char *) lines; /* The header, then the rows. */
  GED_VEC(ged_block_life_t) blocks;
  size_t columns[COLUMNS];
} table_t;

static char *field_at(table_t *table, const char *line, size_t column) {
  char *rest = ged_arena_strdup(&table->arena, line), *field = strsep(&rest, ",");
  while (field && column--) field = strsep(&rest, ",");
  if (!field) return NULL;
  field += strspn(field, " \t\"");
  for (size_t end = strlen(field); end && strchr(" \t\"", field[end - 1]);) field[--end] = '\0';
  return field;
}

static ged_status_t parse_number(const char *what, const char *text, int64_t most, int64_t *out) {
  char *end = NULL;
  errno = 0;
  *out = text ? strtoll(text, &end, 10) : 0;
  if (text && end != text && !*end && !errno && *out >= 0 && *out <= most) return GED_OK;
  return ged_invalid("%s is \"%s\", not a whole number from 0 to %" PRId64, what, text ? text : "",
                     most);
}

static ged_status_t read_header(table_t *table, const char *line) {
  for (int i = 0; i < COLUMNS; i++) {
    const char *field;
    while ((field = field_at(table, line, table->columns[i])) &&
           strcasecmp(field, column_names[i]) != 0)
      table->columns[i]++;
    if (!field) return ged_invalid("the comma-separated header has no column %s", column_names[i]);
  }
  return GED_OK;
}

static size_t count_fields(const char *line) {
  size_t count = 1;
  for (; *line; line++) count += *line == ',';
  return count;
}

static ged_status_t read_row(table_t *table, const char *line) {
  if (count_fields(line) != count_fields(table->lines.data[0]))
    return ged_invalid("it has %zu fields, and the header %zu", count_fields(line),
                       count_fields(table->lines.data[0]));
  int64_t values[COLUMNS];
  for (int i = 0; i < COLUMNS; i++)
    GED_TRY(parse_number(column_names[i], field_at(table, line, table->columns[i]),
                         i == SIZE ? (int64_t)1 << 40 : UINT32_MAX, &values[i]));
  if (values[UPPER] <= values[LOWER]) return ged_invalid("upper is not above lower");
  GED_PUSH(&table->arena, &table->blocks,
           (ged_block_life_t){(uint32_t)values[LOWER], (uint32_t)values[UPPER], values[SIZE]});
  return GED_OK;
}

static ged_status_t read_table(const char *path, table_t *table) {
  ged_file_t file;
  GED_TRY(ged_file_map(path, &file));
  char *rest =
      file.size ? ged_arena_strndup(&table->arena, (const char *)file.data, file.size) : NULL;
  ged_file_unmap(&file);
  if (rest && strncmp(rest, "\xef\xbb\xbf", 3) == 0) rest += 3;
  while (rest) {
    char *line = strsep(&rest, "\r\n");
    if (!line[strspn(line, ", \t")]) continue;
    GED_TRY(ged_status_wrap((table->lines.size ? read_row : read_header)(table, line),
                            "%s: row %zu", path, table->lines.size + 1));
    GED_PUSH(&table->arena, &table->lines, line);
  }
  return table->lines.size ? GED_OK : ged_invalid("%s is empty", path);
}

static ged_status_t pack_table(const char *path, int64_t capacity, table_t *table) {
  GED_TRY(read_table(path, table));
  int64_t height =
      ged_assign_offsets(table->blocks.data, table->blocks.size, capacity, budget, &table->arena);
  printf("%s,offset\n", table->lines.data[0]);
  for (size_t i = 0; i < table->blocks.size; i++)
    printf("%s,%" PRId64 "\n", table->lines.data[i + 1], table->blocks.data[i].offset);
  if (height <= capacity) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED, "the lowest placement found takes %" PRId64, height);
}

int main(int count, char **words) {
  int64_t capacity;
  ged_status_t status = count == 3 ? parse_number("CAPACITY", words[2], INT64_MAX / 4, &capacity)
                                   : ged_invalid("usage: bench_pack FILE.csv CAPACITY");
  int failure = status ? 2 : 1;
  table_t table = {0};
  if (!status) status = pack_table(words[1], capacity, &table);
  if (status) fprintf(stderr, "bench_pack: %s\n", ged_status_message(status));
  int exit_status = status ? failure : 0;
  ged_status_free(status);
  ged_arena_clear(&table.arena);
  return exit_status;
}
