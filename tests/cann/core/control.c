/* The double's start and end, its report, and the socket through which tests reach both. */
#include "tests/cann/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/cann/core/state.h"

void cann_configure(const char *settings) {
  cann_lock();
  cann_apply_settings(settings);
  cann_unlock();
}

json_t *cann_report(void) {
  cann_lock();
  json_t *live = json_object();
  for (kind_t kind = 0; kind < KINDS; kind++) {
    size_t count = cann_count(kind, -1);
    if (count) json_object_set_new(live, cann_kind_names[kind], json_integer(count));
  }
  json_t *report =
      json_pack("{so so so so sb sI}", "broken", json_deep_copy(cann.broken), "live", live, "calls",
                json_deep_copy(cann.calls), "injected", json_deep_copy(cann.injected),
                "initialised", cann.initialised, "timeouts", (json_int_t)cann.timeouts);
  cann_unlock();
  return report;
}

static int listener;

/* Each connection sends a line of settings, and gets the report. */
static void *serve(void *unused) {
  for (int peer; (peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(peer)) {
    char line[1024] = {0};
    if (read(peer, line, sizeof line - 1) <= 0) continue;
    cann_configure(line);
    json_t *report = cann_report();
    char *text = json_dumps(report, 0);
    send(peer, text, strlen(text), MSG_NOSIGNAL);
    free(text);
    json_decref(report);
  }
  return unused;
}

static void listen_at(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  memcpy(address.sun_path, path, strlen(path));
  unlink(path);
  listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 4)) {
    perror(path);
    abort();
  }
  cann_spawn(serve, NULL);
}

__attribute__((constructor)) static void start(void) {
  for (kind_t kind = 0; kind < KINDS; kind++) TAILQ_INIT(&cann.objects[kind]);
  cann.calls = json_object();
  cann.broken = json_array();
  cann.injected = json_array();
  cann_apply_settings("soc=Ascend910B3 release=9 devices=8 seed=1 refusals=25 patience_ms=20000");
  const char *settings = getenv("CANN_DOUBLE");
  if (settings) cann_apply_settings(settings);
  if (cann.settings.control[0]) listen_at(cann.settings.control);
}

__attribute__((destructor)) static void end(void) {
  cann_lock();
  if (cann.initialised) cann_break_late(RULE_LIFETIME, "exit", "aclFinalize was not called");
  cann_unlock();
  if (!cann.settings.report[0]) return;
  json_t *report = cann_report();
  json_dump_file(report, cann.settings.report, JSON_INDENT(1) | JSON_SORT_KEYS);
  json_decref(report);
}
