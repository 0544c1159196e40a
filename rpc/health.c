/* The standard gRPC health service, grpc.health.v1. The event loop answers it without a worker,
 * so no compile or run can delay it. */
#include "grpc/health/v1/health.pb-c.h"
#include "rpc/methods.h"

#define SERVING_STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

/* The empty name is the server as a whole. */
static bool is_served(const char *name) {
  for (size_t i = 0; ged_service_name(i); i++)
    if (strcmp(name, ged_service_name(i)) == 0) return true;
  return !*name;
}

static Grpc__Health__V1__HealthCheckResponse
response(Grpc__Health__V1__HealthCheckResponse__ServingStatus status) {
  return (Grpc__Health__V1__HealthCheckResponse){
      PROTOBUF_C_MESSAGE_INIT(&grpc__health__v1__health_check_response__descriptor), status};
}

static ged_status_t say_not_serving(ged_rpc_t *rpc) {
  Grpc__Health__V1__HealthCheckResponse last = response(SERVING_STATUS(NOT_SERVING));
  return ged_rpc_reply(rpc, &last.base);
}

static ged_status_t check(ged_rpc_t *rpc, void *message) {
  const Grpc__Health__V1__HealthCheckRequest *request = message;
  if (!is_served(request->service))
    return ged_error(GED_NOT_FOUND, "there is no service \"%s\"", request->service);
  if (rpc->is_late) return say_not_serving(rpc);
  Grpc__Health__V1__HealthCheckResponse serving = response(SERVING_STATUS(SERVING));
  return ged_rpc_reply(rpc, &serving.base);
}

const ged_method_t ged_method_health_check = {&grpc__health__v1__health_check_request__descriptor,
                                              check, .is_light = true};

static ged_status_t watch(ged_rpc_t *rpc, void *message) {
  const Grpc__Health__V1__HealthCheckRequest *request = message;
  if (rpc->is_late) return say_not_serving(rpc);
  Grpc__Health__V1__HealthCheckResponse now = response(
      is_served(request->service) ? SERVING_STATUS(SERVING) : SERVING_STATUS(SERVICE_UNKNOWN));
  ged_rpc_send(rpc, &now.base);
  return GED_OK;
}

const ged_method_t ged_method_health_watch = {&grpc__health__v1__health_check_request__descriptor,
                                              watch, .on_drain = say_not_serving};
