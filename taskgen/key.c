/* The key under which a plan is cached: a SHA-256 of the compiler's id, the graph's digest and the
 * parsed options. Options that are spelt differently but mean the same thus give one key. Every
 * option that can change a plan must be added here, or the cache would return a wrong plan. */
#include <endian.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "core/target/target_file.h"
#include "taskgen/compile.h"

static void add_number(EVP_MD_CTX *hash, uint64_t number) {
  uint64_t little = htole64(number);
  EVP_DigestUpdate(hash, &little, sizeof little);
}

static void add_text(EVP_MD_CTX *hash, const char *text) {
  EVP_DigestUpdate(hash, text, strlen(text) + 1);
}

static void add_gears(EVP_MD_CTX *hash, const ged_gear_table_t *gears) {
  add_number(hash, gears->kind);
  add_number(hash, gears->count);
  add_number(hash, gears->width);
  for (size_t i = 0; i < gears->count * gears->width; i++)
    add_number(hash, (uint64_t)gears->values[i]);
}

static void add_deployment(EVP_MD_CTX *hash, const ged_deploy_options_t *d) {
  int64_t numbers[] = {d->devices,
                       d->stages,
                       d->micro_batches,
                       d->cut,
                       d->shard,
                       d->local_batch_norm,
                       d->swap,
                       d->hcom_parallel,
                       (int64_t)d->batch_input_count,
                       d->virtual_stages,
                       d->devices_per_node,
                       d->searches,
                       d->searched};
  for (size_t i = 0; i < GED_COUNT(numbers); i++) add_number(hash, (uint64_t)numbers[i]);
  for (int axis = 0; axis < GED_MESH_AXES; axis++) add_number(hash, (uint64_t)d->mesh.sizes[axis]);
  for (size_t i = 0; i < d->batch_input_count; i++) add_text(hash, d->batch_inputs[i]);
}

static void add_target(EVP_MD_CTX *hash, const ged_target_t *target) {
  ged_arena_t arena = {0};
  add_text(hash, target->base ? ged_target_text(target, true, &arena) : target->name);
  ged_arena_clear(&arena);
}

static void add_precision(EVP_MD_CTX *hash, const ged_precision_t *precision) {
  add_number(hash, precision->ops);
  add_number(hash, precision->dtype);
  add_number(hash, precision->kept_count);
  for (size_t i = 0; i < precision->kept_count; i++) add_text(hash, precision->kept[i]);
}

ged_digest_t ged_compile_key(const ged_digest_t *graph, const ged_options_t *options) {
  EVP_MD_CTX *hash = EVP_MD_CTX_new();
  if (!hash || !EVP_DigestInit(hash, EVP_sha256())) abort(); /* A wrong key would be worse. */
  add_text(hash, ged_compiler_id());
  EVP_DigestUpdate(hash, graph->bytes, sizeof graph->bytes);
  add_number(hash, options->input_shape_count);
  for (size_t i = 0; i < options->input_shape_count; i++) {
    const ged_input_shape_t *shape = &options->input_shapes[i];
    add_text(hash, shape->name);
    add_number(hash, (uint64_t)shape->rank);
    for (int axis = 0; axis < shape->rank; axis++) {
      add_number(hash, (uint64_t)shape->dims[axis]);
      add_number(hash, shape->columns[axis]);
    }
  }
  add_gears(hash, &options->gears);
  add_number(hash, options->on_host);
  add_number(hash, options->out_node_count);
  for (size_t i = 0; i < options->out_node_count; i++) add_text(hash, options->out_nodes[i]);
  add_target(hash, options->target);
  add_number(hash, options->memory_limit);
  add_number(hash, options->max_streams);
  for (int engine = 0; engine < GED_ENGINE_COUNT; engine++)
    add_number(hash, options->engine_streams[engine]);
  add_number(hash, options->single_stream);
  add_number(hash, options->reuse_memory);
  add_number(hash, options->profiling);
  add_text(hash, options->fp_point);
  add_text(hash, options->bp_point);
  add_deployment(hash, &options->deploy);
  add_precision(hash, &options->precision);
  add_number(hash, options->alone);
  add_number(hash, options->gelu);
  add_number(hash, options->recompute);
  ged_digest_t key;
  EVP_DigestFinal(hash, key.bytes, NULL);
  EVP_MD_CTX_free(hash);
  return key;
}
