/* Target files: what they may say, and that plans for them are keyed, stored and checked. */
#include "core/target/target_file.h"

#include "core/api/summary.h"
#include "core/target/quantity.h"
#include "tests/support/harness.h"

Test(target_file, quantities_are_read_as_people_type_them) {
  const struct {
    ged_quantity_t kind;
    const char *text;
    double value; /* 0 if it is refused. */
  } cases[] = {
      {GED_QUANTITY_BYTES, "96GiB", 96 * 0x1p30},
      {GED_QUANTITY_BYTES, " 1.5 tib ", 1.5 * 0x1p40},
      {GED_QUANTITY_BYTES, "80GB", 80e9},
      {GED_QUANTITY_BYTES, "1048576", 0x1p20},
      {GED_QUANTITY_BYTES, "96G"},
      {GED_QUANTITY_BYTES, "1,5GiB"},
      {GED_QUANTITY_BYTES, "GiB"},
      {GED_QUANTITY_BYTES, "inf"},
      {GED_QUANTITY_BYTES_PER_SECOND, "1.6 TB/s", 1.6e12},
      {GED_QUANTITY_BYTES_PER_SECOND, "200Gb/s", 25e9},
      {GED_QUANTITY_BYTES_PER_SECOND, "200 Gbps", 25e9},
      {GED_QUANTITY_BYTES_PER_SECOND, "200 gbit/s", 25e9},
      {GED_QUANTITY_BYTES_PER_SECOND, "200gb/s"},
      {GED_QUANTITY_BYTES_PER_SECOND, "25GB"},
      {GED_QUANTITY_FLOPS_PER_SECOND, "354 TFLOPS", 354e12},
      {GED_QUANTITY_FLOPS_PER_SECOND, "1PFLOP/s", 1e15},
      {GED_QUANTITY_SECONDS, "20 \xc2\xb5s", 20e-6},
      {GED_QUANTITY_SECONDS, "0.5ms", 5e-4},
      {GED_QUANTITY_NUMBER, "50%"},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    double value = 0;
    ged_status_t status = ged_quantity_parse(cases[i].kind, cases[i].text, &value);
    cr_expect_eq(!status, cases[i].value != 0, "%s", cases[i].text);
    if (!status) cr_expect_float_eq(value / cases[i].value, 1, 1e-12, "%s", cases[i].text);
    ged_status_free(status);
  }
}

#define FILE_OF(entries) "{\"base\": \"Ascend910B2\", " entries "}"

Test(target_file, a_mistake_is_refused_by_its_key) {
  const char *cases[][2] = {
      {FILE_OF("\"memroy\": 1"), "no key \"memroy\"; the keys are name, base, memory, "},
      {FILE_OF("\"network\": {\"speed\": 1}"), "network: there is no key \"speed\""},
      {FILE_OF("\"network\": 25e9"), "network: it must be an object"},
      {FILE_OF("\"memory\": 96"), "memory: it is 96 B, and must be from 1 MiB"},
      {FILE_OF("\"memory\": \"lots\""), "memory: \"lots\" is not a size"},
      {FILE_OF("\"memory\": null"), "memory: it must be a number or a string"},
      {FILE_OF("\"matrix\": {\"bf16\": -1}"), "matrix: bf16: it is -1"},
      {FILE_OF("\"peer_link\": {\"latency\": 20}"), "peer_link: latency: it is 20 s"},
      {FILE_OF("\"devices_per_node\": 1.5"), "devices_per_node: it must be a whole number"},
      {FILE_OF("\"memory\": 1e10, \"memory\": 2e10"), "duplicate"},
      {FILE_OF("\"name\": 3"), "name: it must be a string"},
      {"{\"memory\": 1e10}", "it has no \"base\""},
      {"{\"base\": \"H100\"}", "base: there is no target \"H100\""},
      {"[]", "it must be a JSON object"},
      {"cluster.json", "it is not JSON: line 1"},
  };
  ged_arena_t arena = {0};
  ged_options_t options;
  for (size_t i = 0; i < GED_COUNT(cases); i++)
    EXPECT_ERROR(parse_options(OPTIONS(.target = (char *)cases[i][0]), &arena, &options),
                 cases[i][1]);
  EXPECT_ERROR(parse_options(OPTIONS(.target = FILE_OF("\"name\": \"a\""), .soc_version = "host"),
                             &arena, &options),
               "its base is Ascend910B2, and soc_version is host");
  ged_arena_clear(&arena);
}

Test(target_file, a_written_file_reads_back) {
  ged_arena_t arena = {0};
  const ged_target_t *given, *again;
  ASSERT_OK(
      ged_target_parse(FILE_OF("\"memory\": \"96GiB\", \"network\": {\"bandwidth\": 123456789}"),
                       NULL, &arena, &given));
  for (int exact = 0; exact < 2; exact++) {
    ASSERT_OK(ged_target_parse(ged_target_text(given, exact, &arena), NULL, &arena, &again));
    cr_expect_eq(again->memory_bytes, (uint64_t)96 << 30);
    cr_expect_float_eq(again->network.bytes_per_second, exact ? 123456789 : 123500000, 0.01);
    cr_expect_float_eq(again->peer_link.latency_seconds, given->base->peer_link.latency_seconds,
                       1e-12);
  }
  ged_arena_clear(&arena);
}

/* A tensor of 40 GiB. */
static const char large[] = "%x = Input f32[1,1]\n%a = Expand %x shape=[163840,65536]\n"
                            "%b = Softmax %a axis=1\n%y = ReduceMax %b axes=[0,1]\nOutput \"y\" %y";

Test(target_file, a_plan_may_use_more_memory_than_the_base_has_and_opens_again) {
  ged_plan_t *plan, *opened;
  EXPECT_ERROR(try_compile(large, OPTIONS(.soc_version = "Ascend910B4"), &plan),
               "room for 32.0 GiB");
  plan = compile_text(large, OPTIONS(.soc_version = "Ascend910B4",
                                     .target = "{\"name\": \"Large\", \"memory\": \"96GiB\"}"));
  size_t size;
  const uint8_t *file = ged_plan_file(plan, &size);
  ASSERT_OK(ged_plan_open(file, size, NULL, &opened));
  cr_expect_str_eq(ged_plan_summary(opened).target, "Large");
  cr_expect_gt(ged_plan_summary(opened).memory_bytes, (uint64_t)32 << 30);
  ged_plan_release(opened);
  ged_plan_release(plan);
}

Test(target_file, each_built_in_target_can_be_written_and_read) {
  ged_arena_t arena = {0};
  for (const char *const *name = (const char *[]){"host", "Ascend910B4", NULL}; *name; name++) {
    const ged_target_t *built_in, *read;
    ASSERT_OK(ged_target_find(*name, &built_in));
    ASSERT_OK(ged_target_parse(ged_target_text(built_in, false, &arena), NULL, &arena, &read));
    cr_expect_eq(read->memory_bytes, built_in->memory_bytes);
  }
  ged_arena_clear(&arena);
}
