#include "tests/support/harness.h"

static ged_digest_t key_of(const Ged__V1__BuildOptions *given) {
  ged_arena_t arena = {0};
  ged_options_t options;
  ASSERT_OK(parse_options(given, &arena, &options));
  ged_digest_t key = ged_compile_key(&(ged_digest_t){0}, &options);
  ged_arena_clear(&arena);
  return key;
}

static bool same_key(const Ged__V1__BuildOptions *a, const Ged__V1__BuildOptions *b) {
  return memcmp(key_of(a).bytes, key_of(b).bytes, sizeof(ged_digest_t)) == 0;
}

Test(key, each_option_changes_it) {
  const Ged__V1__BuildOptions *variants[] = {
      NULL,
      OPTIONS(.input_shape = "x:-1,512"),
      OPTIONS(.out_nodes = "y:0"),
      OPTIONS(.soc_version = "Ascend910B1"),
      OPTIONS(.memory_limit = 1 << 30),
      OPTIONS(.max_streams = 1),
      OPTIONS(.enable_single_stream = true),
      OPTIONS(.stream_max_parallel_num = "DNN_VM_HOST_CPU:2"),
      OPTIONS(.disable_reuse_memory = true),
      OPTIONS(.profiling = true),
      OPTIONS(.fp_point = "a"),
      OPTIONS(.bp_point = "a"),
      OPTIONS(.input_shape = "x:-1,512", .dynamic_batch_size = "1,2"),
      OPTIONS(.input_shape = "x:1,3,-1,-1", .dynamic_image_size = "1,2;3,4"),
      OPTIONS(.input_shape = "x:-1,512", .dynamic_dims = "1;3"),
      OPTIONS(.placement = "host"),
      OPTIONS(.devices = 2),
      OPTIONS(.cut = "h"),
      OPTIONS(.batch_inputs = "x"),
      OPTIONS(.local_batch_norm = true),
      OPTIONS(.shard = "state"),
      OPTIONS(.swap = true, .memory_limit = 1 << 30),
      OPTIONS(.devices = 2, .pipeline_stages = 2),
      OPTIONS(.devices = 2, .pipeline_stages = 2, .micro_batches = 4),
      OPTIONS(.hcom_parallel = true),
      OPTIONS(.alone = true),
      OPTIONS(.gelu = "erf"),
      OPTIONS(.recompute = "full"),
      OPTIONS(.precision_mode = "allow_mix_precision"),
      OPTIONS(.precision_mode_v2 = "mixed_bfloat16"),
      OPTIONS(.keep_dtype = "a"),
      OPTIONS(.devices = 2, .tensor_parallel = 2),
      OPTIONS(.devices = 2, .context_parallel = 2),
      OPTIONS(.devices = 2, .expert_parallel = 2),
      OPTIONS(.devices = 2, .pipeline_stages = 2, .virtual_stages = 2),
      OPTIONS(.devices = 2, .devices_per_node = 1),
      OPTIONS(.devices = 2, .parallel = "auto"),
      OPTIONS(.target = "{\"base\": \"host\"}"),
  };
  cr_assert_eq(GED_COUNT(variants), ged__v1__build_options__descriptor.n_fields + 1);
  for (size_t i = 0; i < GED_COUNT(variants); i++)
    for (size_t j = 0; j < i; j++) cr_expect_not(same_key(variants[i], variants[j]));
}

Test(key, a_given_default_counts_only_where_it_binds_the_search) {
  cr_expect(same_key(OPTIONS(.devices = 2), OPTIONS(.devices = 2, .tensor_parallel = 1)));
  const Ged__V1__BuildOptions *variants[] = {
      OPTIONS(.devices = 2, .parallel = "auto"),
      OPTIONS(.devices = 2, .parallel = "auto", .tensor_parallel = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .context_parallel = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .expert_parallel = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .pipeline_stages = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .virtual_stages = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .micro_batches = 1),
      OPTIONS(.devices = 2, .parallel = "auto", .shard = "none"),
  };
  for (size_t i = 0; i < GED_COUNT(variants); i++)
    for (size_t j = 0; j < i; j++) cr_expect_not(same_key(variants[i], variants[j]));
}

Test(key, gears_count_by_their_meaning) {
  const Ged__V1__BuildOptions *dims =
      OPTIONS(.input_shape = "a:-1;b:-1", .dynamic_dims = "1,2;3,4");
  cr_expect(same_key(dims, OPTIONS(.input_shape = "a: -1; b:-1;", .dynamic_dims = " 1, 2 ;3,4,; ",
                                   .dynamic_batch_size = " ", .placement = " Device")));
  cr_expect_not(same_key(dims, OPTIONS(.input_shape = "b:-1;a:-1", .dynamic_dims = "1,2;3,4")));
  cr_expect_not(same_key(dims, OPTIONS(.input_shape = "a:-1;b:-1", .dynamic_dims = "1,2;3,5")));
  cr_expect(same_key(OPTIONS(.input_shape = "a:-1;b:-1", .dynamic_batch_size = "1,2"),
                     OPTIONS(.input_shape = "b:-1;a:-1", .dynamic_batch_size = "1, 2,")));
}

Test(key, precision_counts_by_its_meaning) {
  cr_expect(same_key(NULL, OPTIONS(.precision_mode_v2 = "origin", .keep_dtype = "\n# None.")));
  cr_expect(same_key(OPTIONS(.precision_mode = "force_fp16", .keep_dtype = "a\nb"),
                     OPTIONS(.precision_mode_v2 = " FP16", .keep_dtype = "b \r\n\r\na\r\nb\r\n")));
  cr_expect_not(same_key(OPTIONS(.keep_dtype = "a\nb"), OPTIONS(.keep_dtype = "a;b")));
}
