/* How functions report errors. A function that can fail returns a ged_status_t: GED_OK, which is
 * NULL, or a heap object with a code and a message for the user. Whoever receives an error must
 * return it or free it.
 *
 * The codes are gRPC's, so an error reaches a client unchanged. On the way up each layer can add
 * what only it knows, with ged_status_wrap. Here one has added the node, and another the gear (the
 * set of input sizes that was being compiled):
 *
 *   gear 8: node "fc1" (BiasAdd): bias length 10, input width 12 */
#pragma once
#include <stdarg.h>
#include <stddef.h>

#define GED_PRINTF(string, first) __attribute__((format(printf, string, first)))
#define GED_MUST_USE __attribute__((warn_unused_result))
#define GED_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The numbers are gRPC's. */
typedef enum {
  GED_CODE_OK = 0,
  GED_CANCELLED = 1,
  GED_UNKNOWN = 2,
  GED_INVALID_ARGUMENT = 3,
  GED_DEADLINE_EXCEEDED = 4,
  GED_NOT_FOUND = 5,
  GED_ALREADY_EXISTS = 6,
  GED_PERMISSION_DENIED = 7,
  GED_RESOURCE_EXHAUSTED = 8,
  GED_FAILED_PRECONDITION = 9,
  GED_ABORTED = 10,
  GED_OUT_OF_RANGE = 11,
  GED_UNIMPLEMENTED = 12,
  GED_INTERNAL = 13,
  GED_UNAVAILABLE = 14,
  GED_DATA_LOSS = 15,
} ged_code_t;

typedef struct ged_status *ged_status_t;
#define GED_OK ((ged_status_t)NULL)

/* Returns from the caller if the expression is an error. */
#define GED_TRY(expression)                                                                        \
  do {                                                                                             \
    ged_status_t try_status = (expression);                                                        \
    if (try_status) return try_status;                                                             \
  } while (0)

#define ged_invalid(...) ged_error(GED_INVALID_ARGUMENT, __VA_ARGS__)

/* A new error, with a message formatted as by printf. */
GED_MUST_USE __attribute__((returns_nonnull)) GED_PRINTF(2, 3) ged_status_t
    ged_error(ged_code_t code, const char *format, ...);
GED_MUST_USE GED_PRINTF(2, 0) ged_status_t
    ged_errorv(ged_code_t code, const char *format, va_list arguments);

/* Consumes status and puts "context: " before its message. GED_OK passes through. */
GED_MUST_USE GED_PRINTF(2, 3) ged_status_t
    ged_status_wrap(ged_status_t status, const char *format, ...);

/* These accept GED_OK. */
GED_MUST_USE ged_status_t ged_status_clone(ged_status_t status);
ged_code_t ged_status_code(ged_status_t status);
const char *ged_status_message(ged_status_t status);
void ged_status_free(ged_status_t status);
