#include <criterion/criterion.h>

#include "session/cache/redis/endpoint.h"

Test(endpoint, each_spelling_is_read) {
  const struct {
    const char *text;
    ged_endpoint_t expected;
  } cases[] = {
      {"cache", {"cache", "", "", 6379, 0}},
      {" 10.0.0.1:7000\n", {"10.0.0.1", "", "", 7000, 0}},
      {"REDIS://cache/", {"cache", "", "", 6379, 0}},
      {"valkey://[::1]:7000/12", {"::1", "", "", 7000, 12}},
      {"redis://[::1]?db=2", {"::1", "", "", 6379, 2}},
      {"rediss://ann@cache:6380", {"cache", "ann", "", 6380, 0, true}},
      {"redis://ann@cache", {"cache", "ann", "", 6379, 0}},
      {"redis://:a@b:/?c@cache/1", {"cache", "", "a@b:/?c", 6379, 1}},
      {"redis://a%3Ab:%2525@cache", {"cache", "a:b", "%25", 6379, 0}},
      {"unix:///run/a@/redis.sock", {"/run/a@/redis.sock", "", "", 0, 0}},
      {"unix://ann:pw@/run/redis.sock?db=3", {"/run/redis.sock", "ann", "pw", 0, 3}},
  };
  ged_arena_t arena = {0};
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    ged_endpoint_t read;
    cr_assert_null(ged_endpoint_parse(cases[i].text, &arena, &read), "%s", cases[i].text);
    cr_expect_str_eq(read.host, cases[i].expected.host);
    cr_expect_str_eq(read.user, cases[i].expected.user);
    cr_expect_str_eq(read.password, cases[i].expected.password);
    cr_expect_eq(read.port, cases[i].expected.port, "%s", cases[i].text);
    cr_expect_eq(read.has_tls, cases[i].expected.has_tls, "%s", cases[i].text);
    cr_expect_eq(read.database, cases[i].expected.database, "%s", cases[i].text);
  }
  ged_arena_clear(&arena);
}

Test(endpoint, a_refusal_never_quotes_the_address) {
  const char *texts[] = {"redis://",
                         "redis://:secret",
                         "redis://ann:secret",
                         "redis://:secret%@cache",
                         "redis://:secret%00@cache",
                         "redis://:secret@cache:0",
                         "redis://:secret@cache:65536",
                         "redis://:secret@cache/-1",
                         "redis://:secret@[::1",
                         "redis://:secret@[::1]x",
                         "redis://cache?password=secret",
                         "rediss://:secret@cache:x",
                         "http://:secret@cache",
                         "unix://:secret@redis.sock"};
  ged_arena_t arena = {0};
  for (size_t i = 0; i < GED_COUNT(texts); i++) {
    ged_status_t status = ged_endpoint_parse(texts[i], &arena, &(ged_endpoint_t){0});
    cr_expect_eq(ged_status_code(status), GED_INVALID_ARGUMENT, "%s", texts[i]);
    cr_expect_null(strstr(ged_status_message(status), "secret"));
    ged_status_free(status);
  }
  ged_arena_clear(&arena);
}
