/* The settings, and the SoCs that give them their defaults. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cann/core/state.h"

static void reject(const char *setting) {
  fprintf(stderr, "CANN double: bad setting \"%s\"\n", setting);
  abort();
}

static void choose_soc(settings_t *s, const char *name) {
  static const struct {
    const char *prefix;
    uint64_t gib, streams, events, tasks;
    bool captures, is_950;
  } socs[] = {{"Ascend910B4", 32, 1984, 65536, 2013, true},
              {"Ascend910B", 64, 1984, 65536, 2013, true},
              {"Ascend910_93", 64, 1984, 65536, 2013, true},
              {"Ascend950", 64, 1984, 65536, 2014, true, true},
              {"Ascend910", 32, 2048, 65535, 2042},
              {"Ascend310P", 24, 1024, 1023, 2042}};
  for (size_t i = 0; i < sizeof socs / sizeof *socs; i++) {
    if (strncmp(name, socs[i].prefix, strlen(socs[i].prefix)) != 0) continue;
    snprintf(s->soc, sizeof s->soc, "%s", name);
    s->memory = socs[i].gib << 30;
    s->streams = socs[i].streams;
    s->events = socs[i].events;
    s->tasks = socs[i].tasks;
    s->captures = socs[i].captures;
    s->pads = s->saves_variance = !socs[i].is_950;
    return;
  }
  reject(name);
}

static uint64_t number(const char *text) {
  char *end;
  uint64_t value = strtoull(text, &end, 10);
  if (end == text || *end) reject(text);
  return value;
}

static void arm_fault(settings_t *s, char *value) {
  snprintf(s->fail, sizeof s->fail, "%s", strsep(&value, ":"));
  s->fail_countdown = value ? number(value) : 1;
  json_array_clear(cann.injected);
}

static uint64_t *numeric_setting(settings_t *s, const char *name) {
  const struct {
    const char *name;
    uint64_t *value;
  } numbers[] = {{"devices", &s->devices},   {"memory", &s->memory},
                 {"streams", &s->streams},   {"events", &s->events},
                 {"tasks", &s->tasks},       {"seed", &s->seed},
                 {"refusals", &s->refusals}, {"patience_ms", &s->patience_ms},
                 {"quiet", &s->quiet},       {"release", &s->release}};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    if (!strcmp(name, numbers[i].name)) return numbers[i].value;
  reject(name);
  return NULL;
}

static void apply(settings_t *s, const char *name, char *value) {
  if (!value)
    reject(name);
  else if (!strcmp(name, "soc"))
    choose_soc(s, value);
  else if (!strcmp(name, "fail"))
    arm_fault(s, value);
  else if (!strcmp(name, "wrong"))
    snprintf(s->wrong, sizeof s->wrong, "%s", value);
  else if (!strcmp(name, "control"))
    snprintf(s->control, sizeof s->control, "%s", value);
  else if (!strcmp(name, "report"))
    snprintf(s->report, sizeof s->report, "%s", value);
  else
    *numeric_setting(s, name) = number(value);
  if (s->devices > MAX_DEVICES) reject(name);
}

void cann_apply_settings(const char *text) {
  char *copy = strdup(text), *rest = copy;
  for (char *value; (value = strsep(&rest, " \n"));) {
    if (!*value) continue;
    const char *name = strsep(&value, "=");
    apply(&cann.settings, name, value);
  }
  free(copy);
}
