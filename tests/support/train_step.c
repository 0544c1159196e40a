#include "tests/support/train_step.h"

#include <math.h>
#include <stdlib.h>

/* Writes lines in which each @ stands for `name`. */
static void put(FILE *out, const char *name, const char *lines) {
  for (; *lines; lines++) *lines == '@' ? fputs(name, out) : fputc(*lines, out);
}

static int matrix_of(const train_step_t *s, int layer) {
  return s->tied && layer == s->layers - 1 ? 0 : layer;
}

static void write_forward(FILE *out, const train_step_t *s) {
  for (int i = 0; i < s->layers; i++) {
    int w = matrix_of(s, i);
    if (w == i) fprintf(out, "%%w%d = Variable f32[%d,%d]\n", i, s->width, s->width);
    if (s->halves)
      fprintf(out, "%%n%d = Cast %%w%d to=%d\n%%u%d = Cast %%n%d to=%d\n", i, w, GED_BF16, i, i,
              GED_F32);
    else
      fprintf(out, "%%u%d = Identity %%w%d\n", i, w);
    fprintf(out, "%%b%d = Variable f32[1,%d]\n%%p%d = MatMul %%h%d %%u%d\n", i, s->width, i, i, i);
    fprintf(out, "%%z%d = Add %%p%d %%b%d\n%%h%d = Tanh %%z%d\n", i, i, i, i + 1, i);
  }
  fprintf(out, "%%square = Mul %%h%d %%h%d\n%%d%d = Mul %%h%d %%rate\n", s->layers, s->layers,
          s->layers, s->layers);
  fputs("%loss = ReduceMean %square axes=[0,1]\nOutput \"loss\" %loss\n", out);
  if (!s->statistics) return;
  fprintf(out, "%%mean = Variable f32[1,%d]\n", s->width);
  fputs("%now = ReduceMean %square axes=[0]\n%kept = Mul %mean %beta\n%next = Add %kept %now\n"
        "Assign %mean %next\n",
        out);
}

static void write_backward(FILE *out, const train_step_t *s) {
  for (int i = s->layers; i-- > 0;) {
    char name[16];
    snprintf(name, sizeof name, "%d", i);
    fprintf(out, "%%s%d = Mul %%h%d %%h%d\n%%t%d = Sub %%one %%s%d\n%%e%d = Mul %%d%d %%t%d\n", i,
            i + 1, i + 1, i, i, i, i + 1, i);
    put(out, name,
        "%ht@ = Transpose %h@ perm=[1,0]\n%own@ = MatMul %ht@ %e@\n"
        "%g_b@ = ReduceSum %e@ axes=[0]\n%ut@ = Transpose %u@ perm=[1,0]\n"
        "%d@ = MatMul %e@ %ut@\n");
    if (i == 0 && matrix_of(s, s->layers - 1) != s->layers - 1)
      fprintf(out, "%%g_w0 = Add %%own0 %%own%d\n", s->layers - 1);
    else
      put(out, name, "%g_w@ = Identity %own@\n");
  }
}

/* Writes the lines for each parameter. */
static void put_each(FILE *out, const train_step_t *s, const char *lines) {
  for (int i = 0; i < 2 * s->layers; i++) {
    char name[16];
    snprintf(name, sizeof name, "%c%d", "wb"[i % 2], i / 2);
    if (i % 2 || matrix_of(s, i / 2) == i / 2) put(out, name, lines);
  }
}

/* The gradients are shifted first, so that their padding is not zero. */
static void write_clipping(FILE *out, const train_step_t *s) {
  put_each(out, s,
           "%shifted_@ = Add %r_@ %rate\n%sq_@ = Mul %shifted_@ %shifted_@\n"
           "%sum_@ = ReduceSum %sq_@ axes=[0,1]\n");
  fputs("%sums = Concat", out);
  put_each(out, s, " %sum_@");
  fputs(" axis=0\n%total = ReduceSum %sums axes=[0]\n%norm = Sqrt %total\nOutput \"norm\" %norm\n",
        out);
  put_each(out, s, "%c_@ = Div %shifted_@ %norm\n");
}

static void write_state(FILE *out, const train_step_t *s, char slot) {
  for (int i = 0; i < s->layers; i++) {
    fprintf(out, "%%%c_b%d = Variable f32[1,%d]\n", slot, i, s->width);
    if (matrix_of(s, i) == i)
      fprintf(out, "%%%c_w%d = Variable f32[%d,%d]\n", slot, i, s->width, s->width);
  }
}

static void write_update(FILE *out, const train_step_t *s) {
  static const char *const directions[OPTIMISERS] = {
      "%way_@ = Identity %c_@\n", "%way_@ = Identity %m1_@\n",
      ("%v0_@ = Mul %v_@ %beta\n%cc_@ = Mul %c_@ %c_@\n%v1_@ = Add %v0_@ %cc_@\nAssign %v_@ %v1_@\n"
       "%v2_@ = Add %v1_@ %one\n%root_@ = Sqrt %v2_@\n%way_@ = Div %m1_@ %root_@\n")};
  if (s->optimiser >= MOMENTUM) {
    write_state(out, s, 'm');
    put_each(out, s, "%m0_@ = Mul %m_@ %beta\n%m1_@ = Add %m0_@ %c_@\nAssign %m_@ %m1_@\n");
  }
  if (s->optimiser == ADAM) write_state(out, s, 'v');
  put_each(out, s, directions[s->optimiser]);
  put_each(out, s, "%step_@ = Mul %way_@ %rate\n%new_@ = Sub %@ %step_@\nAssign %@ %new_@\n");
}

char *train_step_text(const train_step_t *s) {
  char *text;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (s->batch)
    fprintf(out, "%%h0 = Input f32[%d,%d]\n", s->batch, s->width);
  else
    fprintf(out, "%%h0 = Input f32[batch,%d]\n", s->width);
  fputs("%one = Const f32[] [1]\n%beta = Const f32[] [0.9]\n%rate = Const f32[] [0.125]\n", out);
  write_forward(out, s);
  write_backward(out, s);
  put_each(out, s, s->in_group ? "%r_@ = AllReduce %g_@\n" : "%r_@ = Identity %g_@\n");
  if (s->clips)
    write_clipping(out, s);
  else
    put_each(out, s, "%c_@ = Identity %r_@\n");
  write_update(out, s);
  fclose(out);
  return text;
}

ged_plan_t *compile_step(const train_step_t *step, const Ged__V1__BuildOptions *options) {
  char *text = train_step_text(step);
  ged_plan_t *plan = compile_text(text, options);
  free(text);
  return plan;
}

typedef struct {
  const float *data;
  int64_t count;
} floats_t;

/* Seeded by the name. Any tensor that is not f32 is zeros. */
static floats_t *make_tensor(const Ged__V1__TensorInfo *info, ged_type_t *type,
                             ged_arena_t *arena) {
  *type = (ged_type_t){(ged_dtype_t)info->dtype, (int)info->n_dims};
  for (int i = 0; i < type->rank; i++) type->dims[i] = info->dims[i] < 0 ? 5 : info->dims[i];
  float *data = ged_arena_alloc(arena, (size_t)ged_type_bytes(type));
  int64_t count = type->dtype == GED_F32 ? ged_type_elements(type) : 0;
  uint64_t state = ged_hash(0, info->name, strlen(info->name));
  float scale = count ? 2 / sqrtf(sqrtf((float)count) + 3) : 0; /* Or a deep net is chaotic. */
  for (int64_t i = 0; i < count; i++)
    data[i] = scale * ((float)(next_random(&state) % 64) / 64 - 0.5F);
  return ged_arena_copy(arena, &(floats_t){data, count}, sizeof(floats_t));
}

/* Puts the outputs and the variables in `results`, by name. */
static void train(ged_plan_t *plan, ged_map_t *results, ged_arena_t *arena) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  rig_t rig = rig_load(plan, 2, NULL);
  const void **inputs = GED_NEW(arena, const void *, message->n_inputs);
  void **outputs = GED_NEW(arena, void *, message->n_outputs);
  ged_region_t **variables = GED_NEW(arena, ged_region_t *, message->n_variables);
  ged_type_t *types = GED_NEW(arena, ged_type_t, message->n_inputs), type;
  for (size_t i = 0; i < message->n_inputs; i++)
    inputs[i] = make_tensor(message->inputs[i], &types[i], arena)->data;
  for (size_t i = 0; i < message->n_outputs; i++) {
    floats_t *output = make_tensor(message->outputs[i], &type, arena);
    outputs[i] = (void *)output->data;
    ged_map_put(results, arena, message->outputs[i]->name, output);
  }
  for (size_t i = 0; i < message->n_variables; i++) {
    floats_t *start = make_tensor(message->variables[i]->info, &type, arena);
    variables[i] = GED_NEW(arena, ged_region_t, 1);
    ASSERT_OK(
        ged_region_alloc(rig.device, (size_t)ged_type_bytes(&type), "a variable", variables[i]));
    ASSERT_OK(ged_region_write(variables[i], 0, start->data, (size_t)ged_type_bytes(&type)));
    ged_map_put(results, arena, message->variables[i]->info->name, start);
  }
  uint64_t steps;
  ASSERT_OK(ged_model_loop(rig.model, rig.context,
                           &(ged_loop_t){inputs, outputs, variables, 3, .types = types}, &steps));
  for (size_t i = 0; i < message->n_variables; i++) {
    const floats_t *end = ged_map_get(results, message->variables[i]->info->name);
    ASSERT_OK(
        ged_region_read(variables[i], 0, (void *)end->data, (size_t)end->count * sizeof(float)));
    ged_region_free(rig.device, variables[i]);
  }
  rig_close(&rig);
}

static void expect_same(const ged_map_t *results, const char *name, const char *text) {
  const floats_t *want = ged_map_get(&results[0], name), *got = ged_map_get(&results[1], name);
  cr_assert(got && got->count == want->count, "%s is not whole in\n%s", name, text);
  for (int64_t i = 0; i < want->count; i++)
    if (!(fabsf(got->data[i] - want->data[i]) <= 1e-5F * fmaxf(1, fabsf(want->data[i]))))
      cr_assert_fail("%s[%ld] is %g, not %g, in\n%s", name, i, got->data[i], want->data[i], text);
}

void expect_same_training(const char *text, const Ged__V1__BuildOptions *options) {
  ged_arena_t arena = {0};
  ged_plan_t *plans[] = {compile_text(text, NULL), compile_text(text, options)};
  ged_map_t results[2] = {0};
  for (int i = 0; i < 2; i++) train(plans[i], &results[i], &arena);
  const Ged__V1__Plan *single = ged_plan_message(*plans);
  for (size_t i = 0; i < single->n_outputs; i++)
    expect_same(results, single->outputs[i]->name, text);
  for (size_t i = 0; i < single->n_variables; i++)
    expect_same(results, single->variables[i]->info->name, text);
  for (int i = 0; i < 2; i++) ged_plan_release(plans[i]);
  ged_arena_clear(&arena);
}

size_t count_tasks(const ged_plan_t *plan, const char *op) {
  const Ged__V1__Program *step = step_of(plan);
  size_t count = 0;
  for (size_t i = 0; i < step->n_tasks; i++)
    count += step->tasks[i]->n_steps && strcmp(step->tasks[i]->steps[0]->op, op) == 0;
  return count;
}
