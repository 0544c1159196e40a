#include "tests/ascend/job.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "core/base/alloc.h"
#include "core/plan/tensor_info.h"

void use_double(void) {
  setenv("ASCEND_OPP_PATH", "/", true);
  rig_backend = "ascend";
  rig_target = "Ascend910B3";
}

static int64_t reported(const char *part, const char *name) {
  json_t *report = cann_report(), *count = json_object_get(json_object_get(report, part), name);
  cr_assert(count || strcmp(part, "calls") == 0, "the report has no %s", name);
  int64_t value = json_integer_value(count);
  json_decref(report);
  return value;
}

int64_t calls_of(const char *name) { return reported("calls", name); }

int64_t live_count(const char *kind) { return reported("live", kind); }

void check_double(void) {
  json_t *report = cann_report(), *count;
  const char *kind;
  cr_assert_eq(json_array_size(json_object_get(report, "broken")), 0);
  json_object_foreach(json_object_get(report, "live"), kind, count)
      cr_assert_eq(json_integer_value(count), 0, "%s leaks", kind);
  json_decref(report);
}

#define DESCENT(activation)                                                                        \
  "%x = GetNext \"data\" f32[6,8]\n%w = Variable f32[8,8]\n%v = Variable f32[8,8]\n"               \
  "%a = MatMul %x %w\n%b = MatMul %x %v\n%h = " activation " %a\n%y = Add %h %b\n"                 \
  "%t = Transpose %x perm=[1,0]\n%g = MatMul %t %y\n%r = Const f32[] [0.015625]\n"                 \
  "%d = Mul %g %r\n%w2 = Sub %w %d\n%v2 = Sub %v %d\nAssign %w %w2\nAssign %v %v2\n"               \
  "%loss = ReduceSum %y axes=[0,1]\nOutput \"loss\" %loss"

const char descent[] = DESCENT("Tanh"), descent_with_host_op[] = DESCENT("Atan");

ged_device_t *open_device(const char *backend) {
  ged_device_t *device;
  ASSERT_OK(ged_device_open(&(ged_device_options_t){backend, 1}, &device));
  return device;
}

job_t *job_open(ged_device_t *device, const char *text, const Ged__V1__BuildOptions *options) {
  job_t *job = GED_CALLOC(job_t);
  job->plan = compile_text(text, options);
  job->device = device;
  cr_assert_leq(ged_plan_message(job->plan)->n_variables, MAX_VARIABLES);
  ASSERT_OK(ged_context_create(device, &job->context));
  return job;
}

void job_close(job_t *job) {
  ged_model_destroy(job->model);
  for (size_t i = 0; i < MAX_VARIABLES; i++) ged_region_free(job->device, &job->variables[i]);
  ged_context_destroy(job->context);
  ged_plan_release(job->plan);
  free(job);
}

static void fill(float *data, size_t count, uint64_t seed) {
  for (size_t i = 0; i < count; i++)
    data[i] = (float)(ged_hash(seed, &i, sizeof i) % 17) / 16 - 0.5F;
}

static bool feed(void *data, const void **feeds) {
  job_t *job = data;
  if (!job->begun && job->delay_ms)
    nanosleep(&(struct timespec){0, job->delay_ms * 1000 * 1000}, NULL);
  fill(job->batch, MAX_BATCH, job->begun++);
  feeds[0] = job->batch;
  return true;
}

static void note(void *data, const ged_span_t *spans, size_t span_count) {
  job_t *job = data;
  job->losses[job->ended++] = job->loss;
  job->span_count = span_count;
  for (size_t i = 0; i < span_count; i++)
    cr_expect(spans[i].start_ns > 0 && spans[i].start_ns <= spans[i].end_ns);
}

static ged_status_t reset_variable(job_t *job, size_t index) {
  const Ged__V1__TensorInfo *info = ged_plan_message(job->plan)->variables[index]->info;
  ged_region_t *region = &job->variables[index];
  if (!region->base)
    GED_TRY(ged_region_alloc(job->device, ged_tensor_info_bytes(info), info->name, region));
  float *data = ged_allocated(calloc(1, region->bytes));
  if (strcmp(info->name, GED_GLOBAL_STEP) != 0)
    fill(data, region->bytes / sizeof *data, ged_hash(0, info->name, strlen(info->name)));
  ged_status_t status = ged_region_write(region, 0, data, region->bytes);
  free(data);
  return status;
}

ged_status_t job_prepare(job_t *job, uint64_t steps) {
  job->begun = job->ended = 0;
  for (size_t i = 0; i < ged_plan_message(job->plan)->n_variables; i++) {
    GED_TRY(reset_variable(job, i));
    job->bound[i] = &job->variables[i];
  }
  ged_device_t *device;
  GED_TRY(ged_device_of_rank(job->device, job->rank, &device));
  if (!job->model)
    GED_TRY(
        ged_model_load(ged_context_on(job->context, device), job->plan, NULL, NULL, &job->model));
  job->outputs[0] = &job->loss;
  job->loop = (ged_loop_t){NULL,       job->outputs,        job->bound, steps,
                           job->timed, .before_step = feed, note,       job};
  return GED_OK;
}

ged_status_t job_run(job_t *job, uint64_t steps) {
  GED_TRY(job_prepare(job, steps));
  ged_status_t status = ged_model_loop(job->model, job->context, &job->loop, &steps);
  cr_expect_eq(steps, job->ended);
  return status;
}

job_t *job_on_host(const char *text, uint64_t steps) {
  job_t *job = job_open(open_device("host"), text, OPTIONS(.soc_version = "host"));
  ASSERT_OK(job_run(job, steps));
  return job;
}

void close_job_on_host(job_t *job) {
  ged_device_t *device = job->device;
  job_close(job);
  ged_device_close(device);
}

static void expect_near(const float *wanted, const float *got, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (!(fabsf(wanted[i] - got[i]) <= 1e-4F * (1 + fabsf(wanted[i]))))
      cr_assert_fail("%s[%zu] is %g, not %g", name, i, (double)got[i], (double)wanted[i]);
}

static const ged_region_t *variable_named(const job_t *job, const char *name) {
  size_t i = 0;
  while (strcmp(ged_plan_message(job->plan)->variables[i]->info->name, name) != 0) i++;
  return &job->variables[i];
}

void expect_same_job(const job_t *wanted, const job_t *got) {
  const Ged__V1__Plan *plan = ged_plan_message(got->plan);
  expect_near(wanted->losses, got->losses, got->ended, "the losses");
  for (size_t i = 0; i < plan->n_variables && got->ended == wanted->ended; i++) {
    const char *name = plan->variables[i]->info->name;
    size_t bytes = got->variables[i].bytes;
    const void *host = variable_named(wanted, name)->base;
    void *values = ged_allocated(malloc(bytes));
    ASSERT_OK(ged_region_read(&got->variables[i], 0, values, bytes));
    if (strcmp(name, GED_GLOBAL_STEP) == 0)
      cr_expect_arr_eq(host, values, bytes);
    else
      expect_near(host, values, bytes / sizeof(float), name);
    free(values);
  }
}
