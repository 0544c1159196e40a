/* Server reflection, from the descriptor set that the build embeds. */
#include "core/base/embed.h"
#include "core/base/wire.h"
#include "google/protobuf/descriptor.pb-c.h"
#include "grpc/reflection/v1/reflection.pb-c.h"
#include "rpc/methods.h"

GED_EMBED(ged_descriptors, GED_DESCRIPTORS);

typedef Google__Protobuf__FileDescriptorProto file_t;
typedef Grpc__Reflection__V1__ServerReflectionRequest request_t;
typedef Grpc__Reflection__V1__ServerReflectionResponse response_t;

#define REQUEST(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define RESPONSE(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

typedef struct {
  const Google__Protobuf__FileDescriptorSet *set;
  const request_t *request;
} reflection_t;

/* What follows "name." in a symbol, "" if it is the name itself, or NULL. */
static const char *within(const char *symbol, const char *name) {
  size_t length = strlen(name);
  if (strncmp(symbol, name, length) != 0 || (symbol[length] && symbol[length] != '.')) return NULL;
  return symbol + length + (symbol[length] == '.');
}

static bool defines(const file_t *file, const char *symbol) {
  const char *local = within(symbol, file->package);
  for (size_t i = 0; local && i < file->n_message_type; i++)
    if (within(local, file->message_type[i]->name)) return true;
  for (size_t i = 0; local && i < file->n_enum_type; i++)
    if (within(local, file->enum_type[i]->name)) return true;
  for (size_t i = 0; local && i < file->n_service; i++)
    if (within(local, file->service[i]->name)) return true;
  return false;
}

static bool is_named(const file_t *file, const char *name) { return strcmp(file->name, name) == 0; }

static void answer_error(response_t *response, ged_arena_t *arena, ged_code_t code, char *message) {
  response->message_response_case = RESPONSE(ERROR_RESPONSE);
  response->error_response =
      ged_message_new(arena, &grpc__reflection__v1__error_response__descriptor);
  response->error_response->error_code = (int32_t)code;
  response->error_response->error_message = message;
}

static bool imports(const file_t *file, const file_t *other) {
  for (size_t i = 0; i < file->n_dependency; i++)
    if (is_named(other, file->dependency[i])) return true;
  return false;
}

/* The file that matches, then all that it imports. The set lists a file after its imports. */
static void answer_file(response_t *response, ged_arena_t *arena,
                        const Google__Protobuf__FileDescriptorSet *set,
                        bool (*matches)(const file_t *, const char *), const char *name) {
  GED_VEC(const file_t *) files = {0};
  GED_VEC(ProtobufCBinaryData) packed = {0};
  for (size_t i = set->n_file; i-- > 0;) {
    bool wanted = !files.size && matches(set->file[i], name);
    for (size_t j = 0; j < files.size; j++) wanted |= imports(files.data[j], set->file[i]);
    if (!wanted) continue;
    GED_PUSH(arena, &files, set->file[i]);
    GED_PUSH(arena, &packed, ged_message_pack(arena, &set->file[i]->base));
  }
  if (!files.size) {
    answer_error(response, arena, GED_NOT_FOUND, ged_arena_printf(arena, "there is no %s", name));
    return;
  }
  response->message_response_case = RESPONSE(FILE_DESCRIPTOR_RESPONSE);
  response->file_descriptor_response =
      ged_message_new(arena, &grpc__reflection__v1__file_descriptor_response__descriptor);
  response->file_descriptor_response->n_file_descriptor_proto = packed.size;
  response->file_descriptor_response->file_descriptor_proto = packed.data;
}

static void answer_services(response_t *response, ged_arena_t *arena) {
  GED_VEC(Grpc__Reflection__V1__ServiceResponse *) services = {0};
  for (size_t i = 0; ged_service_name(i); i++) {
    GED_PUSH(arena, &services,
             ged_message_new(arena, &grpc__reflection__v1__service_response__descriptor));
    services.data[i]->name = (char *)ged_service_name(i);
  }
  response->message_response_case = RESPONSE(LIST_SERVICES_RESPONSE);
  response->list_services_response =
      ged_message_new(arena, &grpc__reflection__v1__list_service_response__descriptor);
  response->list_services_response->n_service = services.size;
  response->list_services_response->service = services.data;
}

/* No schema here has extensions. */
static void answer_extensions(response_t *response, ged_arena_t *arena, char *type) {
  response->message_response_case = RESPONSE(ALL_EXTENSION_NUMBERS_RESPONSE);
  response->all_extension_numbers_response =
      ged_message_new(arena, &grpc__reflection__v1__extension_number_response__descriptor);
  response->all_extension_numbers_response->base_type_name = type;
}

static ged_status_t answer(ged_rpc_t *rpc) {
  const reflection_t *state = rpc->state;
  const request_t *request = state->request;
  ged_arena_t arena = {0};
  response_t response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
  response.valid_host = request->host;
  response.original_request = (request_t *)request;
  switch (request->message_request_case) {
  case REQUEST(FILE_BY_FILENAME):
    answer_file(&response, &arena, state->set, is_named, request->file_by_filename);
    break;
  case REQUEST(FILE_CONTAINING_SYMBOL):
    answer_file(&response, &arena, state->set, defines, request->file_containing_symbol);
    break;
  case REQUEST(LIST_SERVICES): answer_services(&response, &arena); break;
  case REQUEST(ALL_EXTENSION_NUMBERS_OF_TYPE):
    answer_extensions(&response, &arena, request->all_extension_numbers_of_type);
    break;
  case REQUEST(FILE_CONTAINING_EXTENSION):
    answer_error(&response, &arena, GED_NOT_FOUND, "there are no extensions");
    break;
  default: answer_error(&response, &arena, GED_INVALID_ARGUMENT, "the request asks nothing");
  }
  ged_rpc_send(rpc, &response.base);
  ged_arena_clear(&arena);
  return GED_OK;
}

static ged_status_t take_request(ged_rpc_t *rpc, void *message) {
  reflection_t *state = rpc->state;
  state->request = message;
  if (!state->set)
    GED_TRY(ged_wire_unpack(&google__protobuf__file_descriptor_set__descriptor, ged_descriptors,
                            (uintptr_t)ged_descriptors_end - (uintptr_t)ged_descriptors,
                            &rpc->arena, (void **)&state->set));
  return answer(rpc);
}

static ged_status_t end(ged_rpc_t *rpc) {
  ged_rpc_finish(rpc, GED_OK);
  return GED_OK;
}

const ged_method_t ged_method_reflection = {
    &grpc__reflection__v1__server_reflection_request__descriptor,
    take_request,
    sizeof(reflection_t),
    .on_end = end,
    .on_sent = ged_rpc_read,
    .on_drain = end,
};
