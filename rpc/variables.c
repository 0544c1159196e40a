/* The gRPC methods that write, read, list, remove and checkpoint a session's variables. None
 * holds the variables' lock while it waits for its client, so a slow client cannot stall a run:
 * a write fills new memory and then swaps it in, and a read sends a copy. */
#include <inttypes.h>

#include "core/base/map.h"
#include "rpc/change.h"
#include "rpc/methods.h"
#include "rpc/upload.h"
#include "session/state/durable/checkpoint.h"
#include "session/state/durable/save.h"
#include "session/state/versions.h"

typedef struct {
  ged_session_t *session;
  ged_variables_t *table; /* The session's. */
  ged_version_claim_t claim;
  const void *request; /* Until the next read. */
  bool streams;
  ged_lock_request_t lock_request;
  ged_handler_t *in_turn;
  GED_VEC(ged_variable_t *) owned; /* Those that are not in the table. */
  /* For a write. */
  size_t *filled;
  size_t announced_bytes; /* Of the variables whose values come in chunks. */
  const Ged__V1__TensorChunk *chunk;
  /* For a read. */
  ged_variable_t **found;
  GED_VEC(ged_blob_t *) copies;
  Ged__V1__ReadVariablesResponse response;
  ged_chunker_t values;
  /* For a checkpoint. */
  Ged__V1__CheckpointVariablesResponse checkpoint;
} access_t;

static ged_status_t begin(ged_rpc_t *rpc, const char *session_id, const void *request) {
  access_t *state = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, session_id, &session));
  state->session = ged_session_retain(session);
  state->table = session->variables;
  state->request = request;
  return GED_OK;
}

static void lock_granted(void *context) {
  ged_rpc_t *rpc = context;
  access_t *state = rpc->state;
  ged_status_t status = ged_variables_check_open(state->table);
  if (!status) status = ged_version_check(state->table, state->claim);
  if (!status && !ged_rpc_is_over(rpc)) status = state->in_turn(rpc);
  if (status) ged_rw_lock_release(&state->lock_request);
  ged_rpc_fail(rpc, status);
}

/* `in_turn` leaves the lock, unless it fails. */
static ged_status_t await_turn(ged_rpc_t *rpc, bool shared, ged_handler_t *in_turn) {
  access_t *state = rpc->state;
  state->in_turn = in_turn;
  state->lock_request = (ged_lock_request_t){lock_granted, rpc, shared};
  ged_rw_lock_acquire(&state->table->rw_lock, &state->lock_request);
  return GED_OK;
}

static void close_access(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  if (!state->table) return;
  ged_rw_lock_release(&state->lock_request);
  ged_dispose_variables(state->table, state->owned.data, state->owned.size);
  for (size_t i = 0; i < state->copies.size; i++)
    ged_dispose_blob(rpc->service->dispatcher, state->copies.data[i]);
  ged_session_release(state->session);
}

static size_t size_of(const ged_variable_t *variable) {
  return (size_t)ged_type_bytes(&variable->type);
}

static ged_status_t stage_one(ged_rpc_t *rpc, const Ged__V1__Tensor *tensor, size_t *out_filled) {
  access_t *state = rpc->state;
  ged_type_t type;
  ged_variable_t *variable;
  GED_TRY(ged_type_make(tensor->dtype, tensor->dims, tensor->n_dims, &type));
  GED_TRY(ged_variable_announce(state->table, tensor->name, &type, &variable));
  GED_PUSH(&rpc->arena, &state->owned, variable);
  if (!ged_tensor_value_bytes(tensor)) {
    state->announced_bytes += size_of(variable);
    GED_TRY(ged_variables_check_announced(state->table, state->announced_bytes));
    return size_of(variable) ? GED_OK : ged_variable_extend(state->table, variable, 0);
  }
  GED_TRY(ged_tensor_check(tensor, &type));
  GED_TRY(ged_variable_extend(state->table, variable, size_of(variable)));
  void *data = tensor->data.data;
  if (!tensor->data.len) {
    GED_TRY(ged_arena_try_alloc(&rpc->arena, size_of(variable), "it", &data));
    GED_TRY(ged_tensor_read(tensor, &type, data));
  }
  GED_TRY(ged_region_write(&variable->region, 0, data, size_of(variable)));
  *out_filled = size_of(variable);
  return GED_OK;
}

static ged_status_t stage(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  const Ged__V1__WriteVariablesRequest *request = state->request;
  state->filled = GED_NEW(&rpc->arena, size_t, request->n_variables);
  ged_map_t seen = {0};
  for (size_t i = 0; i < request->n_variables; i++) {
    const char *name = request->variables[i]->name;
    if (!*name) return ged_invalid("variable %zu has no name", i);
    if (ged_map_get(&seen, name)) return ged_invalid("variable \"%s\" is given twice", name);
    ged_map_put(&seen, &rpc->arena, name, request->variables[i]);
    GED_TRY(ged_status_wrap(stage_one(rpc, request->variables[i], &state->filled[i]),
                            "variable \"%s\"", name));
  }
  return ged_arena_check(&rpc->arena);
}

static ged_status_t check_types(const access_t *state) {
  for (size_t i = 0; i < state->owned.size; i++) {
    const ged_variable_t *variable = state->owned.data[i];
    GED_TRY(ged_variables_check_type(state->table, variable->name, &variable->type, "the write"));
  }
  return GED_OK;
}

static ged_status_t wrong_size(const ged_variable_t *variable, size_t given) {
  return ged_invalid("variable \"%s\": %zu bytes are given, and %s needs %zu", variable->name,
                     given, GED_TYPE_TEXT(&variable->type), size_of(variable));
}

static ged_status_t save_write(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const access_t *state = rpc->state;
  for (size_t i = 0; i < state->owned.size; i++)
    GED_TRY(ged_save_variable(txn, state->owned.data[i], &state->owned.data[i]->file));
  ged_save_version(txn, state->table->version + 1);
  return GED_OK;
}

static ged_status_t apply_write(ged_rpc_t *rpc, ged_session_t *session) {
  access_t *state = rpc->state;
  for (size_t i = 0; i < state->owned.size; i++)
    state->owned.data[i] = ged_variables_put(session->variables, state->owned.data[i]);
  Ged__V1__WriteVariablesResponse response = GED__V1__WRITE_VARIABLES_RESPONSE__INIT;
  response.variables_version = ++session->variables->version;
  ged_rw_lock_release(&state->lock_request);
  return ged_rpc_reply(rpc, &response.base);
}

static ged_status_t commit(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  GED_TRY(check_types(state));
  static const ged_change_t write = {NULL, save_write, apply_write};
  return ged_rpc_change_locked(rpc, state->session, &write);
}

static ged_status_t end_write(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  if (!state->table) return ged_invalid("the stream has no start");
  for (size_t i = 0; i < state->owned.size; i++)
    if (state->filled[i] < size_of(state->owned.data[i]))
      return wrong_size(state->owned.data[i], state->filled[i]);
  return await_turn(rpc, false, commit);
}

/* A wrong type is refused before its bytes travel, too. */
static ged_status_t staged(ged_rpc_t *rpc) {
  const access_t *state = rpc->state;
  GED_TRY(check_types(state));
  return state->streams ? ged_rpc_read(rpc) : end_write(rpc);
}

static ged_status_t write_variables(ged_rpc_t *rpc, void *message) {
  const Ged__V1__WriteVariablesRequest *request = message;
  ((access_t *)rpc->state)->claim = GED_CLAIM_OF(request);
  GED_TRY(begin(rpc, request->session_id, request));
  return ged_rpc_offload(rpc, ged_tensors_work(request->variables, request->n_variables), stage,
                         staged);
}

const ged_method_t ged_method_write_variables = {&ged__v1__write_variables_request__descriptor,
                                                 write_variables, sizeof(access_t),
                                                 .on_close = close_access};

static ged_status_t append_chunk(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  const Ged__V1__TensorChunk *chunk = state->chunk;
  if (chunk->index >= state->owned.size)
    return ged_invalid("a chunk is for variable %" PRIu32 ", and the write has %zu", chunk->index,
                       state->owned.size);
  ged_variable_t *variable = state->owned.data[chunk->index];
  size_t *filled = &state->filled[chunk->index];
  if (chunk->data.len > size_of(variable) - *filled)
    return wrong_size(variable, *filled + chunk->data.len);
  if (!chunk->data.len) return GED_OK;
  GED_TRY(ged_status_wrap(ged_variable_extend(state->table, variable, *filled + chunk->data.len),
                          "variable \"%s\"", variable->name));
  GED_TRY(ged_region_write(&variable->region, *filled, chunk->data.data, chunk->data.len));
  *filled += chunk->data.len;
  return GED_OK;
}

static ged_status_t take_part(ged_rpc_t *rpc, void *message) {
  const Ged__V1__StreamWriteVariablesRequest *request = message;
  access_t *state = rpc->state;
  state->streams = true;
  if (request->part_case == GED__V1__STREAM_WRITE_VARIABLES_REQUEST__PART_START && !state->table)
    return write_variables(rpc, request->start);
  if (request->part_case != GED__V1__STREAM_WRITE_VARIABLES_REQUEST__PART_CHUNK || !state->table)
    return ged_invalid("the stream must have one start, and after it only chunks");
  state->chunk = request->chunk;
  return ged_rpc_offload_upload(rpc, request->chunk->data.len, append_chunk, ged_rpc_read);
}

const ged_method_t ged_method_stream_write_variables = {
    &ged__v1__stream_write_variables_request__descriptor, take_part, sizeof(access_t),
    .on_end = end_write, .on_close = close_access};

static ged_status_t check_size(size_t bytes) {
  return ged_rpc_check_size(bytes, "the variables", "StreamReadVariables");
}

static ged_status_t copy_values(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  const Ged__V1__ReadVariablesRequest *request = state->request;
  Ged__V1__ReadVariablesResponse *response = &state->response;
  ged__v1__read_variables_response__init(response);
  response->variables_version = state->table->version;
  response->variables = GED_NEW(&rpc->arena, Ged__V1__Tensor *, request->n_names);
  for (size_t i = 0; i < request->n_names; i++) {
    ged_variable_t *variable = state->found[i];
    GED_TRY(ged_variable_load(state->table, variable));
    ged_blob_t *copy;
    GED_TRY(
        ged_status_wrap(ged_blob_create(size_of(variable), rpc->quota->budget, "its copy", &copy),
                        "variable \"%s\"", variable->name));
    GED_PUSH(&rpc->arena, &state->copies, copy);
    GED_TRY(ged_region_read(&variable->region, 0, copy->data, copy->size));
    Ged__V1__Tensor *tensor = ged_tensor_new(&rpc->arena, request->names[i], &variable->type);
    tensor->data = (ProtobufCBinaryData){copy->size, copy->data};
    if (!state->streams && !request->raw) ged_tensor_to_numbers(tensor, &rpc->arena);
    response->variables[response->n_variables++] = tensor;
  }
  return state->streams ? GED_OK : check_size(protobuf_c_message_get_packed_size(&response->base));
}

static ged_status_t values_copied(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  ged_rw_lock_release(&state->lock_request);
  if (!state->streams) return ged_rpc_reply(rpc, &state->response.base);
  state->values =
      ged_take_values(state->response.variables, state->response.n_variables, &rpc->arena);
  Ged__V1__StreamReadVariablesResponse response = GED__V1__STREAM_READ_VARIABLES_RESPONSE__INIT;
  response.part_case = GED__V1__STREAM_READ_VARIABLES_RESPONSE__PART_RESULT;
  response.result = &state->response;
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

static ged_status_t find_values(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  const Ged__V1__ReadVariablesRequest *request = state->request;
  state->found = GED_NEW(&rpc->arena, ged_variable_t *, request->n_names);
  size_t bytes = 0;
  bool loads = false;
  for (size_t i = 0; i < request->n_names; i++) {
    state->found[i] = ged_table_find(&state->table->table, request->names[i]);
    if (!state->found[i])
      return ged_error(GED_NOT_FOUND, "the session has no variable \"%s\"", request->names[i]);
    GED_TRY(ged_version_check_use(state->table, state->claim, state->found[i]));
    bytes += size_of(state->found[i]);
    loads |= state->found[i]->is_absent;
  }
  if (!state->streams) GED_TRY(check_size(bytes));
  size_t work = loads ? SIZE_MAX : bytes + request->n_names * sizeof(Ged__V1__Tensor);
  return ged_rpc_offload(rpc, work, copy_values, values_copied);
}

static ged_status_t read_variables(ged_rpc_t *rpc, void *message) {
  const Ged__V1__ReadVariablesRequest *request = message;
  access_t *state = rpc->state;
  state->streams = rpc->method == &ged_method_stream_read_variables;
  state->claim = GED_CLAIM_OF(request);
  GED_TRY(begin(rpc, request->session_id, request));
  return await_turn(rpc, true, find_values);
}

static ged_status_t send_chunk(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  Ged__V1__TensorChunk chunk;
  Ged__V1__StreamReadVariablesResponse response = GED__V1__STREAM_READ_VARIABLES_RESPONSE__INIT;
  response.part_case = GED__V1__STREAM_READ_VARIABLES_RESPONSE__PART_CHUNK;
  response.chunk = &chunk;
  if (ged_next_chunk(&state->values, &chunk))
    ged_rpc_send(rpc, &response.base);
  else
    ged_rpc_finish(rpc, GED_OK);
  return GED_OK;
}

const ged_method_t ged_method_read_variables = {&ged__v1__read_variables_request__descriptor,
                                                read_variables, sizeof(access_t),
                                                .on_close = close_access};

const ged_method_t ged_method_stream_read_variables = {
    &ged__v1__read_variables_request__descriptor, read_variables, sizeof(access_t),
    .on_sent = send_chunk, .on_close = close_access};

static ged_status_t list_variables(ged_rpc_t *rpc, void *message) {
  const Ged__V1__ListVariablesRequest *request = message;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  const ged_table_t *table = &session->variables->table;
  Ged__V1__ListVariablesResponse response = GED__V1__LIST_VARIABLES_RESPONSE__INIT;
  response.variables = GED_NEW(&rpc->arena, Ged__V1__TensorInfo *, table->size);
  response.rolled_back = GED_NEW(&rpc->arena, char *, table->size);
  response.variables_version = session->variables->version;
  response.stored = rpc->service->store != NULL;
  for (ged_variable_t *each = ged_table_oldest(table); each; each = ged_table_next(&each->entry)) {
    response.variables[response.n_variables++] =
        ged_tensor_info_new(&rpc->arena, each->name, &each->type);
    if (each->state == GED_VARIABLE_ROLLED_BACK)
      response.rolled_back[response.n_rolled_back++] = each->name;
  }
  return ged_rpc_reply(rpc, &response.base);
}

const ged_method_t ged_method_list_variables = {&ged__v1__list_variables_request__descriptor,
                                                list_variables, .is_light = true};

static ged_status_t save_removal(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const access_t *state = rpc->state;
  const Ged__V1__RemoveVariablesRequest *request = state->request;
  for (size_t i = 0; i < request->n_names; i++) ged_save_variable_removal(txn, request->names[i]);
  ged_save_version(txn, state->table->version + 1);
  return GED_OK;
}

static ged_status_t apply_removal(ged_rpc_t *rpc, ged_session_t *session) {
  access_t *state = rpc->state;
  const Ged__V1__RemoveVariablesRequest *request = state->request;
  for (size_t i = 0; i < request->n_names; i++)
    GED_PUSH(&rpc->arena, &state->owned, ged_variables_take(session->variables, request->names[i]));
  Ged__V1__RemoveVariablesResponse response = GED__V1__REMOVE_VARIABLES_RESPONSE__INIT;
  response.variables_version = ++session->variables->version;
  ged_rw_lock_release(&state->lock_request);
  return ged_rpc_reply(rpc, &response.base);
}

static ged_status_t take_out(ged_rpc_t *rpc) {
  static const ged_change_t removal = {NULL, save_removal, apply_removal};
  return ged_rpc_change_locked(rpc, ((access_t *)rpc->state)->session, &removal);
}

static ged_status_t remove_variables(ged_rpc_t *rpc, void *message) {
  const Ged__V1__RemoveVariablesRequest *request = message;
  GED_TRY(begin(rpc, request->session_id, request));
  return await_turn(rpc, false, take_out);
}

const ged_method_t ged_method_remove_variables = {&ged__v1__remove_variables_request__descriptor,
                                                  remove_variables, sizeof(access_t),
                                                  .on_close = close_access, .is_light = true};

static ged_status_t save_checkpoint(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  access_t *state = rpc->state;
  const Ged__V1__CheckpointVariablesRequest *request = state->request;
  return ged_checkpoint_fill(state->table, request->accept_rollback, txn, &state->checkpoint);
}

static ged_status_t apply_checkpoint(ged_rpc_t *rpc, ged_session_t *session) {
  access_t *state = rpc->state;
  const Ged__V1__CheckpointVariablesRequest *request = state->request;
  ged_checkpoint_mark_saved(session->variables, request->accept_rollback);
  state->checkpoint.variables_version = session->variables->version;
  ged_rw_lock_release(&state->lock_request);
  return ged_rpc_reply(rpc, &state->checkpoint.base);
}

/* Success must not let a caller believe that steps are saved which a crash has lost. */
static ged_status_t take_checkpoint(ged_rpc_t *rpc) {
  access_t *state = rpc->state;
  const Ged__V1__CheckpointVariablesRequest *request = state->request;
  for (const ged_variable_t *each = ged_table_oldest(&state->table->table);
       each && !request->accept_rollback; each = ged_table_next(&each->entry))
    GED_TRY(ged_version_check_use(state->table, state->claim, each));
  ged__v1__checkpoint_variables_response__init(&state->checkpoint);
  static const ged_change_t checkpoint = {NULL, save_checkpoint, apply_checkpoint};
  return ged_rpc_change_locked(rpc, state->session, &checkpoint);
}

static ged_status_t checkpoint_variables(ged_rpc_t *rpc, void *message) {
  const Ged__V1__CheckpointVariablesRequest *request = message;
  access_t *state = rpc->state;
  state->claim = GED_CLAIM_OF(request);
  GED_TRY(begin(rpc, request->session_id, request));
  bool accepts = request->accept_rollback && ged_variables_were_rolled_back(state->table);
  if (rpc->service->store || accepts) return await_turn(rpc, false, take_checkpoint);
  return ged_error(GED_FAILED_PRECONDITION, "the daemon has no state_dir to keep a checkpoint in");
}

const ged_method_t ged_method_checkpoint_variables = {
    &ged__v1__checkpoint_variables_request__descriptor, checkpoint_variables, sizeof(access_t),
    .on_close = close_access};
