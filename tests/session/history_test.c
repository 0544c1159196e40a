#include <criterion/criterion.h>

#include "core/base/wire.h"
#include "session/cache/key_parts.h"
#include "tests/session/fixture.h"

TestSuite(history, .init = open_service, .fini = close_service);

static Ged__V1__MissReason reason(const char *identity, const ged_source_t *source) {
  ged_arena_t arena = {0};
  ged_digest_hex_t name = ged_history_name(identity, source);
  Ged__V1__MissReason found =
      ged_history_explain(service.history, NULL, name.text, source, false, &arena)->reason;
  ged_arena_clear(&arena);
  return found;
}

static void note(const char *identity, const ged_source_t *source) {
  ged_history_note(service.history, NULL, ged_history_name(identity, source).text, source, NULL);
}

Test(history, each_identity_has_names_of_its_own) {
  const ged_source_t *first = add_graph("Neg", NULL)->source;
  const ged_source_t *second = add_graph("Abs", NULL)->source;
  note("ann", first);
  cr_expect_eq(reason("ann", first), GED__V1__MISS_REASON__MISS_REASON_EVICTED);
  cr_expect_eq(reason("ann", second), GED__V1__MISS_REASON__MISS_REASON_CHANGED);
  cr_expect_eq(reason("bob", second), GED__V1__MISS_REASON__MISS_REASON_NEW);
}

Test(history, a_hit_that_is_not_noted_yet_explains_the_next_miss) {
  const ged_source_t *first = add_graph("Neg", NULL)->source;
  const ged_source_t *second = add_graph("Abs", NULL)->source;
  ged_digest_hex_t name = ged_history_name("ann", first);
  ged_history_item_t hit = {name.text, first};
  ged_history_defer(service.history, &hit);
  cr_expect_eq(reason("ann", second), GED__V1__MISS_REASON__MISS_REASON_CHANGED);
}

Test(history, the_oldest_names_are_forgotten) {
  const ged_source_t *source = add_graph("Neg", NULL)->source;
  char identity[16];
  for (int i = 0; i < 10000; i++) {
    snprintf(identity, sizeof identity, "%d", i);
    note(identity, source);
  }
  cr_expect_eq(reason("0", source), GED__V1__MISS_REASON__MISS_REASON_NEW);
  cr_expect_eq(reason("9000", source), GED__V1__MISS_REASON__MISS_REASON_EVICTED);
}

Test(history, a_long_value_is_cut_between_characters_and_still_told_from_others) {
  ged_source_t *source = add_graph("Neg", NULL)->source;
  char text[3001] = "";
  for (size_t i = 0; i < 3000; i++) text[i] = "\xe2\x82\xac"[i % 3];
  source->given_options->fp_point = text;
  json_t *earlier = ged_key_parts(source);
  text[2999] = '\xad';
  ged_arena_t arena = {0};
  ged_key_changes_t changes = ged_key_changes(earlier, source, &arena);
  cr_assert_eq(changes.size, 1);
  const char *value = changes.data[0]->old_value;
  cr_expect(ged_is_text(value, strlen(value)) && strlen(value) > 990 && strlen(value) < 1100);
  ged_arena_clear(&arena);
  json_decref(earlier);
}
