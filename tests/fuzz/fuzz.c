#include "tests/fuzz/fuzz.h"

#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "core/os/json.h"
#include "runtime/runtime.h"
#include "tests/fuzz/choices.h"
#include "tests/support/ir_text/parse.h"

/* Time on the CPU, so that a busy machine makes no findings. */
enum { HANG_SECONDS = 20, BUDGET_BYTES = 64 << 20 };

void fuzz_finding(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("FINDING: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  abort();
}

static void on_hang(int signal_number) {
  static const char message[] = "FINDING: a hang\n";
  (void)signal_number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
  abort();
}

/* The sanitizer's report of the abort shows where the time went. */
static void set_deadline(int seconds) {
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_hang}, NULL);
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
}

/* libFuzzer limits only the time on the wall. At SIGUSR1 it ends after the input in hand. */
static void on_time_used(int signal_number) { (void)signal_number, raise(SIGUSR1); }

__attribute__((constructor)) static void end_at_cpu_limit(void) {
  sigaction(SIGXCPU, &(struct sigaction){.sa_handler = on_time_used}, NULL);
}

bool fuzz_accepted(ged_status_t status) {
  if (ged_status_code(status) == GED_INTERNAL) fuzz_finding("%s", ged_status_message(status));
  if (status && getenv("GED_FUZZ_VERBOSE")) fprintf(stderr, "%s\n", ged_status_message(status));
  ged_status_free(status);
  return !status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ged_budget_t budget = {.limit = BUDGET_BYTES};
  fuzz_input_t input = {data, size, {&budget}, {.env = {&budget, .evaluate = ged_host_evaluate}}};
  set_deadline(HANG_SECONDS);
  fuzz_accepted(fuzz_target(&input));
  set_deadline(0);
  ged_arena_clear(&input.arena);
  if (budget.used) fuzz_finding("%zu bytes of the budget were not given back", budget.used);
  return 0;
}

const char *fuzz_text(fuzz_input_t *input) {
  return ged_arena_strndup(&input->arena, (const char *)input->data, input->size);
}

void fuzz_check_json(const ProtobufCMessage *message) {
  for (ged_json_style_t style = GED_JSON_CANONICAL; style <= GED_JSON_PLAIN; style++) {
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    ged_json_print(out, message, style);
    fclose(out);
    json_error_t error;
    json_t *value = json_loadb(text, size, JSON_DECODE_INT_AS_REAL, &error);
    if (!value) fuzz_finding("the JSON does not parse: %s", error.text);
    json_decref(value);
    free(text);
  }
}

static ged_status_t parse_options(fuzz_input_t *input, const Ged__V1__BuildOptions *given,
                                  ged_options_t *out) {
  if (getenv("GED_FUZZ_VERBOSE")) {
    ged_json_print(stderr, &given->base, GED_JSON_CANONICAL);
    fputs("\n", stderr);
  }
  return ged_options_parse(given, &input->arena, out);
}

/* Consumes the plan. */
static ged_status_t reopen(fuzz_input_t *input, ged_plan_t *plan) {
  size_t size;
  const uint8_t *file = ged_plan_file(plan, &size);
  ged_plan_t *opened;
  ged_status_t status = ged_plan_open(file, size, input->arena.budget, &opened);
  if (status && ged_status_code(status) != GED_RESOURCE_EXHAUSTED)
    fuzz_finding("the plan's file does not open: %s", ged_status_message(status));
  ged_plan_release(opened);
  ged_plan_release(plan);
  return status;
}

/* The verifier's refusal of what the compiler made is the compiler's fault, whatever its code. */
static ged_status_t judge(fuzz_input_t *input, ged_status_t status, ged_plan_t *plan) {
  if (!status) return reopen(input, plan);
  const char *message = ged_status_message(status);
  if (strncmp(message, "verify:", 7) == 0 && ged_status_code(status) != GED_RESOURCE_EXHAUSTED)
    fuzz_finding("%s", message);
  return status;
}

ged_status_t fuzz_compile_onnx(fuzz_input_t *input, const ged_onnx_model_t *model,
                               const Ged__V1__BuildOptions *given) {
  ged_options_t options;
  GED_TRY(parse_options(input, given, &options));
  ged_plan_t *plan;
  ged_status_t status = ged_compile(&(ged_skeleton_t){model->skeleton, model->skeleton_size},
                                    &options, &input->hooks, &plan);
  return judge(input, status, plan);
}

ged_status_t fuzz_compile_text(fuzz_input_t *input, const char *text,
                               const Ged__V1__BuildOptions *given) {
  ged_options_t options;
  GED_TRY(parse_options(input, given, &options));
  ged_plan_t *plan = NULL;
  ged_graph_t *graph = ged_graph_create(&input->hooks.env);
  ged_status_t status = ged_graph_parse(graph, text);
  if (status)
    ged_graph_destroy(graph);
  else
    status = ged_compile_graph(graph, &(ged_digest_t){0}, &options, &input->hooks, &plan);
  return judge(input, status, plan);
}

/* A model's external file is the input itself, or is missing. */
static ged_status_t open_external(void *context, const char *location, const void **out_data,
                                  size_t *out_size) {
  const fuzz_input_t *input = context;
  *out_data = input->data;
  *out_size = input->size;
  return strlen(location) % 2 ? GED_OK : ged_error(GED_NOT_FOUND, "there is no such file");
}

ged_status_t fuzz_model(fuzz_input_t *input, ProtobufCBinaryData bytes) {
  ged_onnx_model_t model;
  GED_TRY(ged_onnx_split(bytes.data, bytes.len, &(ged_onnx_files_t){open_external, input},
                         &input->arena, &model));
  GED_TRY(fuzz_compile_onnx(input, &model, &(Ged__V1__BuildOptions)GED__V1__BUILD_OPTIONS__INIT));
  uint64_t seed = ged_hash(0, input->data, input->size);
  Ged__V1__BuildOptions options = choose_options(&seed);
  choose_shapes(&seed, &model, &input->arena, &options);
  input->hooks.dump = !choose(&seed, 16); /* Which also checks the graph after each pass. */
  return fuzz_compile_onnx(input, &model, &options);
}
