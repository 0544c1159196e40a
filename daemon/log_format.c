#include "daemon/log_format.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

enum { MAX_MESSAGE_BYTES = 2000, MAX_FIELD_BYTES = 1000 };

static locale_t utf8;

static void load_utf8(void) { utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL); }

/* The character at the start of `text`, and its length. A stray byte is U+FFFD. */
static size_t decode(const char *text, wchar_t *out) {
  size_t length = mbrtowc(out, text, strnlen(text, 4), &(mbstate_t){0});
  if (length <= 4 && *out <= 0x10ffff) return length;
  *out = 0xfffd;
  return 1;
}

/* Controls, line and paragraph separators, and marks that reorder what a terminal shows. */
static bool is_unsafe(wchar_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfffd;
}

/* With JSON's escapes. */
static void print_text(FILE *out, const char *text, size_t most, bool quoted) {
  if (quoted) fputc('"', out);
  const char *at = text;
  while (*at && (size_t)(at - text) < most) {
    wchar_t code;
    size_t length = decode(at, &code);
    if (code == '\n')
      fputs("\\n", out);
    else if (is_unsafe(code))
      fprintf(out, "\\u%04x", (unsigned)code);
    else
      fprintf(out, "%s%.*s", quoted && (code == '"' || code == '\\') ? "\\" : "", (int)length, at);
    at += length;
  }
  fprintf(out, "%s%s", *at ? "..." : "", quoted ? "\"" : "");
}

static void print_value(FILE *out, const ged_log_field_t *field, bool quoted) {
  if (field->is_number)
    fprintf(out, "%" PRId64, field->number);
  else
    print_text(out, field->text, MAX_FIELD_BYTES, quoted);
}

static bool is_present(const ged_log_field_t *field) { return field->is_number || field->text; }

static bool is_one_word(const char *text) {
  const char *at = text;
  while (isalnum((unsigned char)*at) || (*at && strchr("_-./:@", *at))) at++;
  return at != text && !*at;
}

const char *ged_log_level_name(ged_log_level_t level) {
  static const char *const names[] = {[GED_LOG_ERROR] = "error",
                                      [GED_LOG_WARNING] = "warning",
                                      [GED_LOG_INFO] = "info",
                                      [GED_LOG_DEBUG] = "debug"};
  return names[level];
}

static void print_sentence(FILE *out, const ged_log_record_t *record) {
  print_text(out, record->message, MAX_MESSAGE_BYTES, false);
  for (const ged_log_field_t *field = record->fields; field->key; field++) {
    if (!is_present(field)) continue;
    fprintf(out, " %s=", field->key);
    print_value(out, field, field->text && !is_one_word(field->text));
  }
}

static void print_line(FILE *out, const ged_log_record_t *record) {
  fputs("ged: ", out);
  if (record->level != GED_LOG_INFO) fprintf(out, "%s: ", ged_log_level_name(record->level));
  print_sentence(out, record);
}

static void print_object(FILE *out, const ged_log_record_t *record) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  char second[sizeof "2000-01-01T00:00:00"];
  strftime(second, sizeof second, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
  fprintf(out, "{\"time\":\"%s.%06ldZ\",\"level\":\"%s\",\"event\":\"%s\",\"message\":", second,
          now.tv_nsec / 1000, ged_log_level_name(record->level), record->event);
  print_text(out, record->message, MAX_MESSAGE_BYTES, true);
  for (const ged_log_field_t *field = record->fields; field->key; field++) {
    if (!is_present(field)) continue;
    fprintf(out, ",\"%s\":", field->key);
    print_value(out, field, true);
  }
  fputc('}', out);
}

static void print_entry(FILE *out, const ged_log_record_t *record) {
  fprintf(out, "PRIORITY=%d\nSYSLOG_IDENTIFIER=ged\nGED_EVENT=%s\nMESSAGE=", record->level,
          record->event);
  print_sentence(out, record);
  for (const ged_log_field_t *field = record->fields; field->key; field++) {
    if (!is_present(field)) continue;
    fputs("\nGED_", out);
    for (const char *letter = field->key; *letter; letter++) fputc(toupper(*letter), out);
    fputc('=', out);
    print_value(out, field, false);
  }
}

void ged_log_print(FILE *out, const ged_log_record_t *record, ged_log_format_t format) {
  static void (*const printers[])(FILE *, const ged_log_record_t *) = {
      [GED_LOG_TEXT] = print_line, [GED_LOG_JSON] = print_object, [GED_LOG_JOURNAL] = print_entry};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_utf8);
  locale_t previous = uselocale(utf8);
  printers[format](out, record);
  fputc('\n', out);
  uselocale(previous);
}
