#include "core/os/flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static int undashed(char letter) { return letter == '-' ? '_' : letter; }

ged_flag_t *ged_flag_find(ged_flag_t *flags, size_t count, const char *name, size_t length) {
  for (size_t i = 0; i < count; i++) {
    size_t same = 0;
    while (same < length && undashed(flags[i].name[same]) == undashed(name[same])) same++;
    if (same == length && !flags[i].name[same]) return &flags[i];
  }
  return NULL;
}

static ged_status_t parse_number(const char *text, bool sized, uint64_t *out) {
  static const char *const units[] = {"", "KiB", "MiB", "GiB", "TiB"};
  uint64_t most = sized ? UINT64_MAX : UINT32_MAX;
  const char *digits = text + strspn(text, " ");
  char *unit;
  errno = 0;
  uint64_t number = strtoull(digits, &unit, 10);
  unit += strspn(unit, " ");
  for (size_t i = 0; isdigit((unsigned char)*digits) && i < (sized ? GED_COUNT(units) : 1); i++) {
    if (strcasecmp(unit, units[i]) != 0) continue;
    if (errno || number > most >> 10 * i) return ged_invalid("%s is above %" PRIu64, text, most);
    *out = number << 10 * i;
    return GED_OK;
  }
  return ged_invalid("\"%s\" is not a whole number%s, 0 or more", text,
                     sized ? " of bytes, KiB, MiB, GiB or TiB" : "");
}

/* ATC spells some of its booleans as digits. */
static ged_status_t parse_bool(const char *text, int *out) {
  *out = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
  if (*out || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0) return GED_OK;
  return ged_invalid("\"%s\" is neither true nor false", text);
}

ged_status_t ged_flag_set(const ged_flag_t *flag, const char *value, ged_arena_t *arena) {
  uint64_t number = 0;
  switch (flag->kind) {
  case GED_FLAG_BOOL: return parse_bool(value, flag->target);
  case GED_FLAG_COUNT:
    GED_TRY(parse_number(value, false, &number));
    *(uint32_t *)flag->target = (uint32_t)number;
    break;
  case GED_FLAG_SIZE: return parse_number(value, true, flag->target);
  case GED_FLAG_TEXT: *(const char **)flag->target = value; break;
  case GED_FLAG_LIST: GED_PUSH(arena, (ged_words_t *)flag->target, value);
  }
  return GED_OK;
}

/* The flag that a word starts with, and the value that the word itself holds, if any. */
static ged_flag_t *match(ged_flag_t *flags, size_t count, const char *word, const char **value) {
  if (word[1] == '-') {
    const char *end = strchrnul(word, '=');
    *value = *end ? end + 1 : NULL;
    return ged_flag_find(flags, count, word + 2, (size_t)(end - word - 2));
  }
  *value = NULL;
  for (size_t i = 0; i < count && !word[2]; i++)
    if (flags[i].letter == word[1]) return &flags[i];
  return NULL;
}

static bool is_value_of(const ged_flag_t *flag, const char *word) {
  if (!word || flag->kind == GED_FLAG_BOOL || strncmp(word, "--", 2) == 0) return false;
  struct stat file;
  return !flag->bare || (word[0] != '-' && !(stat(word, &file) == 0 && S_ISREG(file.st_mode)));
}

ged_status_t ged_flags_parse(ged_flag_t *flags, size_t count, char *const *words,
                             ged_arena_t *arena, ged_words_t *out_operands) {
  for (bool flags_ended = false; *words; words++) {
    const char *word = *words, *value;
    if (flags_ended || word[0] != '-' || !word[1]) {
      GED_PUSH(arena, out_operands, word);
      continue;
    }
    flags_ended = strcmp(word, "--") == 0;
    if (flags_ended) continue;
    ged_flag_t *flag = match(flags, count, word, &value);
    if (!flag) return ged_invalid("there is no flag %.*s", (int)strcspn(word, "="), word);
    if (!value && is_value_of(flag, words[1])) value = *++words;
    if (!value) value = flag->kind == GED_FLAG_BOOL ? "true" : flag->bare;
    if (!value) return ged_invalid("%s needs a value", word);
    GED_TRY(ged_status_wrap(ged_flag_set(flag, value, arena), "--%s", flag->name));
    flag->given = true;
  }
  return GED_OK;
}

void ged_flag_describe(FILE *out, const ged_flag_t *flag) {
  enum { INDENT = 26, WIDTH = 100 };
  int column = flag->letter ? fprintf(out, "  -%c, ", flag->letter) : fprintf(out, "  ");
  column += fprintf(out, "--%s ", flag->name);
  if (flag->kind != GED_FLAG_BOOL)
    column += fprintf(out, flag->bare ? "[%s] " : "%s ", flag->value_name);
  for (const char *word = flag->help; *word; word += strspn(word, " ")) {
    int length = (int)strcspn(word, " ");
    if (column + 1 + length > WIDTH) column = fprintf(out, "\n") - 1;
    column += fprintf(out, "%*s%.*s", column < INDENT ? INDENT - column : 1, "", length, word);
    word += length;
  }
  fputc('\n', out);
}
