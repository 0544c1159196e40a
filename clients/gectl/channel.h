/* gectl's gRPC client: a connection to a daemon's GraphEngine service, with blocking calls, one
 * at a time. A call takes a method's name and protobuf-c messages, and gives a status. It wraps
 * gRPC's C core, which has no generated stubs.
 *
 * While a channel is open, SIGINT, SIGTERM and SIGHUP cancel its calls instead of ending the
 * process, so that gectl can free what it holds in the daemon. Closing the channel then raises
 * the signal. */
#pragma once
#include "clients/gectl/tls.h"
#include "core/api/message.h"

typedef struct ged_channel ged_channel_t;

/* During a call, a quiet daemon is pinged, and counts as dead if it does not answer. Its event loop
 * answers, however long the call's own work takes. */
enum { GED_PING_SECONDS = 20, GED_PING_ANSWER_SECONDS = 40 };

/* Opens a channel to the daemon at `address`. `tls` is as the flags gave it. Its texts and the
 * address's are borrowed. */
GED_MUST_USE ged_status_t ged_channel_open(const ged_address_t *address, ged_client_tls_t tls,
                                           ged_channel_t **out);
void ged_channel_close(ged_channel_t *channel); /* Accepts NULL. */

/* A call with one request and one response, which lies in `arena`. `out` may be NULL. */
GED_MUST_USE ged_status_t ged_channel_call(ged_channel_t *channel, const char *method,
                                           const ProtobufCMessage *request, ged_arena_t *arena,
                                           void **out);

/* A call that frees something in the daemon, such as CloseSession. It is made even after a
 * signal, gives up after a few seconds, and reports no error. */
void ged_channel_clean_up(ged_channel_t *channel, const char *method,
                          const ProtobufCMessage *request);

/* How a call ended, which decides whether it is safe and useful to repeat it. */
typedef enum {
  GED_CALL_SETTLED,   /* It succeeded, or failed in a way that waiting does not mend. */
  GED_CALL_UNSTARTED, /* No daemon was there, or one that is shutting down refused it. */
  GED_CALL_LOST,      /* The connection broke, so it may have taken effect. */
} ged_call_outcome_t;

/* How the latest call ended. */
ged_call_outcome_t ged_channel_outcome(const ged_channel_t *channel);

/* Whether the latest call was lost because a ping had no answer. */
bool ged_channel_was_silent(const ged_channel_t *channel);

/* Whether the daemon has ever answered on this channel. */
bool ged_channel_has_answered(const ged_channel_t *channel);

/* Connects anew, and makes a call that changes nothing. True if it succeeds. */
bool ged_channel_probe(ged_channel_t *channel);

/* A streaming call is begin, any number of sends, and end. */
void ged_channel_begin(ged_channel_t *channel, const char *method);

/* ged_channel_begin for a call whose only request is this. ged_channel_end follows. */
void ged_channel_begin_with(ged_channel_t *channel, const char *method,
                            const ProtobufCMessage *request);

/* ged_channel_begin for a call that ends with GED_DEADLINE_EXCEEDED after that time, unless it is
 * 0. */
void ged_channel_begin_timed(ged_channel_t *channel, const char *method, int64_t timeout_ms);

/* Sends one request of a streaming call. False once the call has failed; ged_channel_end says
 * why. */
bool ged_channel_send(ged_channel_t *channel, const ProtobufCMessage *message);

/* Gets each response, which lasts only for the callback. An error cancels the call. */
typedef ged_status_t ged_receiver_t(void *context, void *response);

/* Ends the requests, and receives the responses and the call's status. */
GED_MUST_USE ged_status_t ged_channel_end(ged_channel_t *channel, ged_receiver_t *receive,
                                          void *context);
