/* What every call goes through: its count, its preconditions, injected faults and its message. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/cann/core/state.h"

enum { MESSAGE = 512, MAX_BROKEN = 100 };

_Thread_local void *cann_current_context;
_Thread_local bool cann_in_callback;

static _Thread_local const char *call_name;
static _Thread_local bool fails_late;
static _Thread_local char message[MESSAGE];

const char *cann_call_name(void) { return call_name; }

const char *cann_take_message(void) {
  static _Thread_local char taken[MESSAGE];
  memcpy(taken, message, MESSAGE);
  message[0] = 0;
  return taken[0] ? taken : NULL;
}

#define FORMAT(text)                                                                               \
  char text[MESSAGE - 100];                                                                        \
  va_list arguments;                                                                               \
  va_start(arguments, format);                                                                     \
  vsnprintf(text, sizeof(text), format, arguments);                                                \
  va_end(arguments)

int cann_fail(int code, const char *format, ...) {
  FORMAT(text);
  snprintf(message, sizeof message, "EZ9999: %s: %s", call_name, text);
  return code;
}

void cann_break_late(rule_t rule, const char *culprit, const char *format, ...) {
  FORMAT(text);
  if (json_array_size(cann.broken) >= MAX_BROKEN) return;
  json_array_append_new(cann.broken,
                        json_pack("{si ss ss}", "rule", rule, "call", culprit, "text", text));
  if (!cann.settings.quiet) fprintf(stderr, "CANN double: rule %d: %s: %s\n", rule, culprit, text);
}

int cann_break(rule_t rule, int code, const char *format, ...) {
  FORMAT(text);
  cann_break_late(rule, call_name, "%s", text);
  return cann_fail(code, "%s", text);
}

bool cann_fault_is_due(const char *name, bool is_task) {
  settings_t *s = &cann.settings;
  bool meant =
      is_task ? !strcmp(s->fail, "task") : !strcmp(s->fail, "any") || !strcmp(s->fail, name);
  if (!meant || !s->fail_countdown || --s->fail_countdown) return false;
  json_array_append_new(cann.injected, json_string(name));
  return cann.tainted = true;
}

static int inject(void) {
  static const struct {
    const char *prefix;
    int code;
  } codes[] = {{"Hccl", HCCL_INTERNAL},
               {"aclnn", E_RUNTIME_CALL},
               {"aclrtMalloc", E_MEMORY},
               {"aclrtCreateStream", E_NO_STREAMS},
               {"aclrtCreateEvent", E_NO_EVENTS},
               {"aclrtSynchronize", E_CORE_FAULT},
               {"aclmdlRI", E_MODEL},
               {"", E_ALLOCATION}};
  size_t i = 0;
  while (strncmp(call_name, codes[i].prefix, strlen(codes[i].prefix)) != 0) i++;
  return cann_fail(codes[i].code, "injected fault");
}

int cann_enter(const char *name, int needs) {
  cann_lock();
  call_name = name;
  fails_late = false;
  json_t *count = json_object_get(cann.calls, name);
  if (count)
    json_integer_set(count, json_integer_value(count) + 1);
  else
    json_object_set_new(cann.calls, name, json_integer(1));

  REQUIRE(!cann_in_callback, RULE_CALLBACK, E_UNSUPPORTED, "called from a host function");
  REQUIRE(cann.initialised || !(needs & NEEDS_INIT), RULE_LIFETIME, E_UNINITIALISED,
          "aclInit has not been called");
  REQUIRE((needs & NEEDS_CONTEXT) != NEEDS_CONTEXT || cann_context(), RULE_LIFETIME, E_NO_CONTEXT,
          "this thread has no context");
  if (!cann_fault_is_due(name, false)) return 0;
  fails_late = needs & FAILS_LATE;
  return fails_late ? 0 : inject();
}

int cann_outcome(void) { return fails_late ? inject() : 0; }

void cann_leave(const int *entered) {
  (void)entered;
  cann_unlock();
}
