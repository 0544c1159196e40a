#include "daemon/http.h"

#include <string.h>
#include <sys/queue.h>

#include "core/base/alloc.h"

enum { MAX_CONNECTIONS = 32, MAX_REQUEST_BYTES = 8192, CONNECTION_MS = 10000, BACKLOG = 128 };

typedef struct connection {
  ged_http_t *http; /* NULL once it is closing. */
  TAILQ_ENTRY(connection) link;
  uv_tcp_t socket;
  uv_timer_t deadline;
  uv_write_t write;
  uv_shutdown_t shutdown;
  int open_handles;
  bool sent, client_ended;
  char *reply; /* NULL until the request is whole. */
  size_t received;
  char request[MAX_REQUEST_BYTES + 1];
} connection_t;

struct ged_http {
  uv_tcp_t listener;
  ged_http_page_t *page;
  void *context;
  TAILQ_HEAD(, connection) connections; /* Oldest first. */
  size_t count;
};

static void handle_closed(uv_handle_t *handle) {
  connection_t *connection = handle->data;
  if (--connection->open_handles) return;
  free(connection->reply);
  free(connection);
}

static void drop(connection_t *connection) {
  if (!connection->http) return;
  TAILQ_REMOVE(&connection->http->connections, connection, link);
  connection->http->count--;
  connection->http = NULL;
  uv_close((uv_handle_t *)&connection->socket, handle_closed);
  uv_close((uv_handle_t *)&connection->deadline, handle_closed);
}

static void time_is_up(uv_timer_t *timer) { drop(timer->data); }

/* Closing a socket that has unread bytes would reset it, and the client could lose the reply. */
static void reply_sent(uv_write_t *write, int error) {
  connection_t *connection = write->handle->data;
  connection->sent = true;
  if (error || connection->client_ended || uv_shutdown(&connection->shutdown, write->handle, NULL))
    drop(connection);
}

static const char *reason_of(int status) {
  switch (status) {
  case 200: return "OK";
  case 404: return "Not Found";
  case 405: return "Method Not Allowed";
  case 431: return "Request Header Fields Too Large";
  case 503: return "Service Unavailable";
  default: return "Bad Request";
  }
}

static int answer(const ged_http_t *http, char *request, FILE *body) {
  char *line = strsep(&request, "\r\n");
  const char *method = strsep(&line, " ");
  char *target = strsep(&line, " ");
  if (!line || strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0) return 400;
  if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) return 405;
  return http->page(http->context, strsep(&target, "?"), body);
}

static void reply(connection_t *connection, bool is_whole) {
  bool wants_body = strncmp(connection->request, "HEAD ", strlen("HEAD ")) != 0;
  char *body;
  size_t body_size, size;
  FILE *out = ged_allocated(open_memstream(&body, &body_size));
  int status = is_whole ? answer(connection->http, connection->request, out) : 431;
  fclose(out);
  out = ged_allocated(open_memstream(&connection->reply, &size));
  fprintf(out,
          "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
          "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n%s",
          status, reason_of(status), body_size, wants_body ? body : "");
  fclose(out);
  free(body);
  uv_buf_t bytes = uv_buf_init(connection->reply, (unsigned)size);
  if (uv_write(&connection->write, (uv_stream_t *)&connection->socket, &bytes, 1, reply_sent))
    drop(connection);
}

/* What follows the request is read over it, and ignored. */
static void offer_room(uv_handle_t *handle, size_t suggested, uv_buf_t *out) {
  (void)suggested;
  connection_t *connection = handle->data;
  size_t kept = connection->reply ? 0 : connection->received;
  *out = uv_buf_init(connection->request + kept, (unsigned)(MAX_REQUEST_BYTES - kept));
}

static void bytes_arrived(uv_stream_t *socket, ssize_t count, const uv_buf_t *bytes) {
  (void)bytes;
  connection_t *connection = socket->data;
  if (count < 0) {
    connection->client_ended = true;
    if (count != UV_EOF || !connection->reply || connection->sent) drop(connection);
    return;
  }
  if (connection->reply) return;
  connection->received += (size_t)count;
  bool is_whole = strstr(connection->request, "\n\r\n") || strstr(connection->request, "\n\n");
  if (is_whole || connection->received == MAX_REQUEST_BYTES) reply(connection, is_whole);
}

/* The oldest makes room, so that idle connections cannot keep a monitor out. */
static void connection_arrived(uv_stream_t *listener, int error) {
  ged_http_t *http = listener->data;
  if (error) return;
  if (http->count == MAX_CONNECTIONS) drop(TAILQ_FIRST(&http->connections));
  connection_t *connection = GED_CALLOC(connection_t);
  connection->http = http;
  connection->open_handles = 2;
  uv_tcp_init(listener->loop, &connection->socket);
  uv_timer_init(listener->loop, &connection->deadline);
  connection->socket.data = connection->deadline.data = connection;
  TAILQ_INSERT_TAIL(&http->connections, connection, link);
  http->count++;
  uv_timer_start(&connection->deadline, time_is_up, CONNECTION_MS, 0);
  uv_stream_t *socket = (uv_stream_t *)&connection->socket;
  if (uv_accept(listener, socket) || uv_read_start(socket, offer_room, bytes_arrived))
    drop(connection);
}

ged_status_t ged_http_listen(uv_loop_t *loop, const struct sockaddr *address, ged_http_page_t *page,
                             void *context, ged_http_t **out, int *out_port) {
  ged_http_t *http = *out = GED_CALLOC(ged_http_t);
  http->page = page;
  http->context = context;
  TAILQ_INIT(&http->connections);
  uv_tcp_init(loop, &http->listener);
  http->listener.data = http;
  struct sockaddr_in6 bound = {0}; /* Both families have the port in the same place. */
  int error = uv_tcp_bind(&http->listener, address, 0);
  if (!error) error = uv_listen((uv_stream_t *)&http->listener, BACKLOG, connection_arrived);
  if (!error)
    error = uv_tcp_getsockname(&http->listener, (struct sockaddr *)&bound, &(int){sizeof bound});
  *out_port = ntohs(bound.sin6_port);
  return error ? ged_error(GED_UNAVAILABLE, "%s", uv_strerror(error)) : GED_OK;
}

static void listener_closed(uv_handle_t *handle) { free(handle->data); }

void ged_http_close(ged_http_t *http) {
  if (!http) return;
  while (http->count) drop(TAILQ_FIRST(&http->connections));
  uv_close((uv_handle_t *)&http->listener, listener_closed);
}
