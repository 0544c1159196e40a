#include "session/state/durable/save.h"

#include "session/state/durable/kinds.h"

void ged_save_session(ged_store_txn_t *txn, const ged_session_t *session) {
  Ged__Store__Session body = GED__STORE__SESSION__INIT;
  body.name = (char *)session->name;
  body.owner = (char *)session->owner;
  body.created_unix_seconds = session->created;
  ged_txn_put(txn, (ged_record_id_t){GED_SESSION_RECORD}, &body.base);
}

void ged_save_membership(ged_store_txn_t *txn, const Ged__V1__JoinGroupRequest *request) {
  Ged__Store__Membership body = GED__STORE__MEMBERSHIP__INIT;
  body.group = request->name;
  body.rank = request->rank;
  body.size = request->size;
  ged_txn_put(txn, (ged_record_id_t){GED_GROUP_RECORD}, &body.base);
}

static Ged__Store__File *describe_file(ged_store_txn_t *txn, const ged_stored_t *file) {
  Ged__Store__File *body = ged_message_new(ged_txn_arena(txn), &ged__store__file__descriptor);
  body->digest = ged_arena_strdup(ged_txn_arena(txn), file->digest.text);
  body->size = file->size;
  return body;
}

static void put_file(ged_store_txn_t *txn, ged_record_id_t id, const ged_stored_t *file) {
  const Ged__Store__File *body = describe_file(txn, file);
  ged_txn_put(txn, id, &body->base);
  ged_txn_hold_file(txn, body->digest);
}

ged_status_t ged_save_blob(ged_store_txn_t *txn, const ged_blob_t *blob) {
  GED_TRY(ged_txn_write_blob(txn, blob));
  put_file(txn, (ged_record_id_t){GED_BLOB_RECORD, blob->digest.text},
           &(ged_stored_t){blob->digest, blob->size});
  return GED_OK;
}

void ged_save_blob_removal(ged_store_txn_t *txn, const char *digest) {
  ged_txn_remove(txn, (ged_record_id_t){GED_BLOB_RECORD, digest});
}

ged_status_t ged_save_graph_files(ged_store_txn_t *txn, const ged_source_t *source) {
  GED_TRY(ged_txn_write_blob(txn, source->skeleton));
  for (const ged_weight_t *each = source->weights; each < source->weights + source->weight_count;
       each++)
    if (each->blob)
      GED_TRY(ged_status_wrap(ged_txn_write_blob(txn, each->blob), "weight \"%s\"", each->name));
  return GED_OK;
}

static Ged__Store__Weight *describe_weight(ged_store_txn_t *txn, const ged_weight_t *weight) {
  Ged__Store__Weight *body = ged_message_new(ged_txn_arena(txn), &ged__store__weight__descriptor);
  body->info = ged_tensor_info_new(ged_txn_arena(txn), weight->name, &weight->type);
  if (weight->location) body->location = (char *)weight->location;
  if (weight->has_values) body->file = describe_file(txn, &weight->file);
  body->offset = weight->offset;
  return body;
}

void ged_save_graph(ged_store_txn_t *txn, const Ged__V1__AddGraphRequest *request,
                    const ged_source_t *source) {
  Ged__Store__Graph body = GED__STORE__GRAPH__INIT;
  body.name = request->name;
  body.skeleton = describe_file(txn, &source->skeleton_file);
  body.options = request->options;
  body.weights_digest = (ProtobufCBinaryData){sizeof source->weights_digest.bytes,
                                              (uint8_t *)source->weights_digest.bytes};
  body.weights = GED_NEW(ged_txn_arena(txn), Ged__Store__Weight *, source->weight_count);
  for (; body.n_weights < source->weight_count; body.n_weights++)
    body.weights[body.n_weights] = describe_weight(txn, &source->weights[body.n_weights]);
  ged_txn_put(txn, (ged_record_id_t){GED_GRAPH_RECORD, request->graph_id}, &body.base);
  ged_txn_hold_plan(txn, source->key.text);
  ged_txn_hold_file(txn, body.skeleton->digest);
  for (size_t i = 0; i < body.n_weights; i++)
    if (body.weights[i]->file) ged_txn_hold_file(txn, body.weights[i]->file->digest);
}

void ged_save_binding(ged_store_txn_t *txn, const char *graph_id, const char *weight,
                      const ged_stored_t *file) {
  put_file(txn, (ged_record_id_t){GED_GRAPH_RECORD, graph_id, weight}, file);
}

void ged_save_graph_removal(ged_store_txn_t *txn, const char *graph_id) {
  ged_txn_remove(txn, (ged_record_id_t){GED_GRAPH_RECORD, graph_id});
}

static ged_status_t from_region(void *region, size_t offset, void *data, size_t size) {
  return ged_region_read(region, offset, data, size);
}

ged_status_t ged_save_variable(ged_store_txn_t *txn, const ged_variable_t *variable,
                               ged_stored_t *out_file) {
  ged_stored_t file = {.size = (size_t)ged_type_bytes(&variable->type)};
  GED_TRY(ged_status_wrap(
      ged_txn_write(txn, file.size, from_region, (void *)&variable->region, &file.digest),
      "variable \"%s\"", variable->name));
  Ged__Store__Variable body = GED__STORE__VARIABLE__INIT;
  body.info = ged_tensor_info_new(ged_txn_arena(txn), "", &variable->type);
  body.file = describe_file(txn, &file);
  ged_txn_put(txn, (ged_record_id_t){GED_VARIABLE_RECORD, variable->name}, &body.base);
  ged_txn_hold_file(txn, body.file->digest);
  *out_file = file;
  return GED_OK;
}

void ged_save_variable_removal(ged_store_txn_t *txn, const char *name) {
  ged_txn_remove(txn, (ged_record_id_t){GED_VARIABLE_RECORD, name});
}

static void put_version(ged_store_txn_t *txn, ged_record_id_t id, uint64_t version) {
  Ged__Store__Version body = GED__STORE__VERSION__INIT;
  body.version = version;
  ged_txn_put(txn, id, &body.base);
}

void ged_save_version(ged_store_txn_t *txn, uint64_t version) {
  put_version(txn, (ged_record_id_t){GED_VERSION_RECORD}, version);
}

void ged_save_change(ged_store_txn_t *txn, const char *variable, uint64_t version) {
  put_version(txn, (ged_record_id_t){GED_VARIABLE_RECORD, variable, GED_CHANGED_PART}, version);
}

void ged_save_change_removal(ged_store_txn_t *txn, const char *variable) {
  ged_txn_remove(txn, (ged_record_id_t){GED_VARIABLE_RECORD, variable, GED_CHANGED_PART});
}
