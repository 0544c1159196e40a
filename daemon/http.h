/* A minimal HTTP/1.1 server on the event loop, for Prometheus and health probes. It answers one
 * GET or HEAD on each connection with plain text from a callback. The number of connections, the
 * size of a request and its time are all bounded, so a client cannot tie the daemon up. */
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <uv.h>

#include "core/base/status.h"

typedef struct ged_http ged_http_t;

/* Writes the plain text of the page at `path`, and returns 200, 404 or 503. */
typedef int ged_http_page_t(void *context, const char *path, FILE *body);

/* Starts serving at `address`. Whatever the result, the caller closes *out. *out_port is the port
 * that was bound. */
GED_MUST_USE ged_status_t ged_http_listen(uv_loop_t *loop, const struct sockaddr *address,
                                          ged_http_page_t *page, void *context, ged_http_t **out,
                                          int *out_port);

/* Drops every connection. The event loop then frees the server. Accepts NULL. */
void ged_http_close(ged_http_t *http);
