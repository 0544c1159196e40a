#include "session/state/durable/restore.h"

#include "core/base/log.h"
#include "core/base/wire.h"
#include "session/state/durable/kinds.h"
#include "session/state/group.h"
#include "session/state/versions.h"

typedef struct {
  ged_service_t *service;
  const struct kind *kind;
  ged_arena_t scratch;
  ged_record_t *record;
  ged_session_t *session;
} restorer_t;

typedef ged_status_t restore_fn(restorer_t *restorer, const void *body);

struct kind {
  const char *name;
  const ProtobufCMessageDescriptor *body;
  restore_fn *restore;
  const ProtobufCMessageDescriptor *part_body;
  restore_fn *restore_part;
  /* For a kind whose absence would pass unnoticed: stands in for a record that is of no use. */
  void (*lose)(restorer_t *restorer);
};

static ged_status_t read_file(const Ged__Store__File *body, ged_stored_t *out) {
  *out = (ged_stored_t){0};
  ged_digest_t digest;
  if (!body || !ged_digest_parse(body->digest, &digest)) return ged_invalid("a file has no digest");
  memcpy(out->digest.text, body->digest, sizeof out->digest.text);
  out->size = body->size;
  return GED_OK;
}

/* A tensor's type, and the file that has its values from `offset` on, unless that is NULL. */
static ged_status_t read_tensor(const Ged__V1__TensorInfo *info, const Ged__Store__File *file,
                                uint64_t offset, ged_type_t *out_type, ged_stored_t *out_file) {
  if (!info) return ged_invalid("a tensor has no type");
  GED_TRY(ged_type_make(info->dtype, info->dims, info->n_dims, out_type));
  if (!file) return GED_OK;
  if (offset > file->size || (uint64_t)ged_type_bytes(out_type) > file->size - offset)
    return ged_invalid("a tensor ends after its file");
  return read_file(file, out_file);
}

static ged_status_t restore_session(restorer_t *restorer, const void *message) {
  const Ged__Store__Session *body = message;
  ged_session_t *session =
      ged_session_open(restorer->service, restorer->record->session, body->owner, body->name);
  session->unloaded = true;
  session->created = (time_t)body->created_unix_seconds;
  return GED_OK;
}

/* Without it, a rank's collectives would run as if it had always been alone. */
static ged_status_t restore_membership(restorer_t *restorer, const void *message) {
  const Ged__Store__Membership *body = message;
  Ged__V1__JoinGroupRequest request = GED__V1__JOIN_GROUP_REQUEST__INIT;
  request.name = body->group;
  request.rank = body->rank;
  request.size = body->size;
  ged_group_member_t *member;
  GED_TRY(ged_group_join(restorer->session, &request, &member));
  ged_group_break(
      member->group,
      ged_error(GED_ABORTED, "the daemon has restarted, and every rank must join anew"));
  return GED_OK;
}

static void lose_membership(restorer_t *restorer) {
  const Ged__Store__Membership unknown = {.group = "unknown", .size = 1};
  ged_status_free(restore_membership(restorer, &unknown));
}

static ged_status_t restore_blob(restorer_t *restorer, const void *body) {
  ged_content_t content = {0};
  GED_TRY(read_file(body, &content.file));
  ged_session_add_blob(restorer->session, &content);
  return GED_OK;
}

static ged_status_t read_source(const Ged__Store__Graph *body, const char *id,
                                ged_source_t *source) {
  ged_stored_t skeleton;
  GED_TRY(read_file(body->skeleton, &skeleton));
  GED_TRY(ged_source_describe(source, *body->name ? body->name : id, body->options));
  ged_source_identify(source, &skeleton);
  if (body->weights_digest.len == sizeof source->weights_digest)
    memcpy(&source->weights_digest, body->weights_digest.data, sizeof source->weights_digest);
  source->weights = GED_NEW(&source->arena, ged_weight_t, body->n_weights);
  for (size_t i = 0; i < body->n_weights; i++) {
    const Ged__Store__Weight *stored = body->weights[i];
    ged_type_t type;
    ged_stored_t file = {0};
    GED_TRY(read_tensor(stored->info, stored->file, stored->offset, &type, &file));
    ged_weight_t *weight = ged_source_add_weight(source, stored->info->name, &type,
                                                 *stored->location ? stored->location : NULL);
    weight->has_values = stored->file;
    weight->file = file;
    weight->offset = stored->offset;
  }
  return GED_OK;
}

/* The key is computed anew, since it changes with the compiler. */
static ged_status_t restore_graph(restorer_t *restorer, const void *body) {
  ged_record_t *record = restorer->record;
  ged_source_t *source = ged_source_create(restorer->session->quota->budget);
  ged_status_t status = read_source(body, record->name, source);
  if (status) {
    ged_source_destroy(source);
    return status;
  }
  ged_held_graph_t *graph;
  GED_TRY(ged_session_add_graph(restorer->session, record->name, source, &graph));
  graph->has_stored_plan = record->has_plan && strcmp(record->plan, graph->source->key.text) == 0;
  record->plan = graph->source->key.text;
  return GED_OK;
}

static ged_status_t restore_binding(restorer_t *restorer, const void *body) {
  ged_held_graph_t *graph;
  GED_TRY(ged_session_find_graph(restorer->session, restorer->record->name, &graph));
  ged_content_t content = {0};
  GED_TRY(read_file(body, &content.file));
  GED_TRY(ged_source_check_binding(graph->source, restorer->record->part, &content.file));
  ged_source_bind(graph->source, restorer->record->part, &content);
  return GED_OK;
}

static ged_status_t restore_version(restorer_t *restorer, const void *body) {
  restorer->session->variables->version = ((const Ged__Store__Version *)body)->version;
  return GED_OK;
}

static ged_status_t restore_variable(restorer_t *restorer, const void *message) {
  const Ged__Store__Variable *body = message;
  ged_type_t type;
  ged_stored_t file = {0};
  GED_TRY(read_tensor(body->info, body->file, 0, &type, &file));
  if (!body->file || file.size != (size_t)ged_type_bytes(&type))
    return ged_invalid("its file has another size");
  ged_variables_add_stored(restorer->session->variables, restorer->record->name, &type, &file);
  return GED_OK;
}

static ged_status_t restore_change(restorer_t *restorer, const void *body) {
  ged_variables_roll_back(restorer->session->variables, restorer->record->name,
                          ((const Ged__Store__Version *)body)->version);
  return GED_OK;
}

static void lose_variable(restorer_t *restorer) {
  ged_variables_t *variables = restorer->session->variables;
  ged_variables_roll_back(variables, restorer->record->name, variables->version);
}

/* Each may need those before it. */
static const struct kind kinds[] = {
    {GED_SESSION_RECORD, &ged__store__session__descriptor, restore_session},
    {GED_GROUP_RECORD, &ged__store__membership__descriptor, restore_membership,
     .lose = lose_membership},
    {GED_BLOB_RECORD, &ged__store__file__descriptor, restore_blob},
    {GED_GRAPH_RECORD, &ged__store__graph__descriptor, restore_graph, &ged__store__file__descriptor,
     restore_binding},
    {GED_VERSION_RECORD, &ged__store__version__descriptor, restore_version},
    {GED_VARIABLE_RECORD, &ged__store__variable__descriptor, restore_variable,
     &ged__store__version__descriptor, restore_change, lose_variable},
};

static ged_status_t restore_record(restorer_t *restorer) {
  const ged_record_t *record = restorer->record;
  const struct kind *kind = restorer->kind;
  restorer->session = ged_table_find(&restorer->service->sessions, record->session);
  if (record->is_damaged) return ged_invalid("its checksum does not match");
  if (!restorer->session && kind != kinds) return ged_invalid("its session is left out");
  bool is_part = *record->part && kind->part_body;
  void *body;
  GED_TRY(ged_wire_unpack(is_part ? kind->part_body : kind->body, record->size ? record->body : "",
                          record->size, &restorer->scratch, &body));
  return (is_part ? kind->restore_part : kind->restore)(restorer, body);
}

/* What one record lacks must not keep all other sessions from being served. */
static ged_status_t visit(void *context, ged_record_t *record) {
  restorer_t *restorer = context;
  restorer->record = record;
  ged_status_t status = restore_record(restorer);
  ged_arena_rewind(&restorer->scratch);
  if (!status || ged_status_code(status) == GED_RESOURCE_EXHAUSTED) return status;
  const struct kind *kind = restorer->kind;
  ged_log(GED_LOG_ERROR, "record_damaged",
          GED_FIELDS(GED_TEXT("session", ged_session_tag(record->session).text),
                     GED_TEXT("kind", kind->name), GED_TEXT("name", record->name)),
          "the stored record of %s \"%s\" is damaged, and is left out: %s", kind->name,
          record->name, ged_status_message(status));
  ged_status_free(status);
  if (restorer->session && kind->lose) kind->lose(restorer);
  return GED_OK;
}

static void log_restored(const ged_table_t *sessions) {
  for (const ged_session_t *each = ged_table_oldest(sessions); each;
       each = ged_table_next(&each->entry)) {
    uint32_t count = ged_variables_count_rolled_back(each->variables);
    if (count)
      ged_log(GED_LOG_WARNING, "rolled_back",
              GED_FIELDS(GED_TEXT("session", ged_session_tag(each->id).text),
                         GED_TEXT("name", each->name), GED_NUMBER("variables", count)),
              "a session has lost the steps since its last checkpoint");
  }
  if (sessions->size)
    ged_log(GED_LOG_INFO, "restored", GED_FIELDS(GED_NUMBER("sessions", sessions->size)),
            "restored the stored sessions");
}

ged_status_t ged_service_restore(ged_service_t *service) {
  restorer_t restorer = {service};
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < GED_COUNT(kinds) && !status; i++) {
    restorer.kind = &kinds[i];
    status = ged_store_each(service->store, kinds[i].name, visit, &restorer);
  }
  ged_arena_clear(&restorer.scratch);
  if (!status) log_restored(&service->sessions);
  return status;
}
