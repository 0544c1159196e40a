#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutate.h"

typedef GED_VEC(const char *) pieces_t;

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_%-.", c)); }

/* Into lines, or into words and the single characters between them. */
static pieces_t split(const char *text, bool lines, ged_arena_t *arena) {
  pieces_t pieces = {0};
  for (size_t length; *text; text += length) {
    length = 1;
    while (text[length] &&
           (lines ? text[length - 1] != '\n' : in_word(*text) && in_word(text[length])))
      length++;
    GED_PUSH(arena, &pieces, ged_arena_strndup(arena, text, length));
  }
  return pieces;
}

static void change_line(pieces_t lines, uint64_t *seed, ged_arena_t *arena) {
  const char **a = &lines.data[choose(seed, lines.size)],
             **b = &lines.data[choose(seed, lines.size)];
  const char *moved = *a;
  size_t kind = choose(seed, 3);
  if (kind > 0) *a = "";
  if (kind < 2) *b = ged_arena_printf(arena, "%s%s", *b, moved);
}

/* A word before it that starts alike, such as a value that is already defined. */
static const char *earlier_word(pieces_t words, size_t at, uint64_t *seed) {
  for (int tries = 0; tries < 64; tries++) {
    const char *word = words.data[choose(seed, at + 1)];
    if (*word == *words.data[at]) return word;
  }
  return words.data[choose(seed, words.size)];
}

static void change_word(pieces_t words, uint64_t *seed, ged_arena_t *arena,
                        const char *(*word)(uint64_t *seed, const char *old)) {
  size_t at = choose(seed, words.size);
  while (at && !in_word(*words.data[at])) at--;
  const char *old = words.data[at], *new = word ? word(seed, old) : NULL;
  if (isdigit((unsigned char)old[*old == '-']))
    new = strchr(old, '.')
              ? ged_arena_printf(arena, "%g", choose_real(seed))
              : ged_arena_printf(arena, "%" PRId64, choose_integer(seed, strtoll(old, NULL, 10)));
  if (!new || !choose(seed, 16)) new = earlier_word(words, at, seed);
  if (!choose(seed, 16)) new = ged_arena_printf(arena, "%s,%s", old, new);
  bool everywhere = *old != '%' && choose(seed, 2);
  for (size_t i = 0; i < words.size; i++)
    if (everywhere ? strcmp(words.data[i], old) == 0 : i == at) words.data[i] = new;
}

size_t mutate_text(uint8_t *data, size_t size, size_t room, uint64_t seed,
                   const char *(*word)(uint64_t *seed, const char *old)) {
  seed <<= 20;
  if (!size || !*data || !choose(&seed, 5)) return LLVMFuzzerMutate(data, size, room);
  ged_arena_t arena = {0};
  bool lines = !choose(&seed, 5);
  pieces_t pieces = split(ged_arena_strndup(&arena, (const char *)data, size), lines, &arena);
  if (lines)
    change_line(pieces, &seed, &arena);
  else
    change_word(pieces, &seed, &arena, word);
  size = 0;
  for (size_t i = 0; i < pieces.size; i++)
    for (const char *at = pieces.data[i]; *at && size < room; at++) data[size++] = (uint8_t)*at;
  ged_arena_clear(&arena);
  return size;
}
