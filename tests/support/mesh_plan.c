#include "tests/support/mesh_plan.h"

#include "core/base/wire.h"
#include "core/plan/tensor_info.h"

#define CLONE(arena, message) ged_arena_copy(arena, message, sizeof *(message))

enum { RANKS = 8, CLASSES = 2 };

static const char step[] =
    "%b = Weight i32[1,1,4]\n%w = Variable i32[2,3]\n%m = Variable i32[2]\n%k = Variable "
    "i32[1,1,2]\n"
    "%one = Const i32[] [1]\n%p64 = Rank group=[1,4]\n%p = Cast %p64 to=6\n%r64 = Rank\n"
    "%r = Cast %r64 to=6\n%p1 = Add %p %one\n%r1 = Add %r %one\n%w2 = Add %w %p1\n%m2 = Add %m "
    "%r1\n"
    "Assign %w %w2\nAssign %m %m2\n%bs = AllGather %b ranks=2 extent=2 group=[1,2]\n"
    "%ks = AllGather %k ranks=2 extent=2 group=[1,2]\n%s = ReduceSum %x axes=[0]\n"
    "%xs = AllReduce %s group=[4,2]\n%scale = Const i32[2] [1,10]\n%rs = Mul %scale %r\n"
    "%ranks = AllToAll %rs group=[2,2]\nOutput \"b\" %bs\nOutput \"k\" %ks\nOutput \"x\" %xs\n"
    "Output \"ranks\" %ranks";

static Ged__V1__Plan *compile_class(int rows, ged_arena_t *arena) {
  ged_plan_t *plan =
      compile_text(ged_arena_printf(arena, "%%x = Input i32[%d]\n%s", rows, step), NULL);
  size_t size = ged__v1__plan__get_packed_size(ged_plan_message(plan)), file_size;
  const uint8_t *file = ged_plan_file(plan, &file_size);
  void *copy;
  ASSERT_OK(
      ged_wire_unpack(&ged__v1__plan__descriptor, file + file_size - size, size, arena, &copy));
  ged_plan_release(plan);
  return copy;
}

static Ged__V1__PlanVariable *variable_of(const Ged__V1__Plan *plan, const char *name) {
  for (size_t i = 0; i < plan->n_variables; i++)
    if (strcmp(plan->variables[i]->info->name, name) == 0) return plan->variables[i];
  cr_assert_fail("there is no %s", name);
  return NULL;
}

/* Gives the whole plan a tensor's whole type, and splits it by columns along the tensor axis. */
static Ged__V1__SplitTensor *split(Ged__V1__TensorInfo *info, int64_t rows, int64_t columns,
                                   ged_arena_t *arena) {
  info->n_dims = 2;
  info->dims = ged_arena_copy(arena, (int64_t[]){rows, columns}, 2 * sizeof(int64_t));
  Ged__V1__SplitTensor tensor = GED__V1__SPLIT_TENSOR__INIT;
  Ged__V1__Split by_columns = GED__V1__SPLIT__INIT, by_rows = GED__V1__SPLIT__INIT;
  by_columns.axis = GED__V1__MESH_AXIS__MESH_AXIS_TENSOR;
  by_columns.outer = (uint64_t)rows;
  by_rows.axis = GED__V1__MESH_AXIS__MESH_AXIS_EXPERT;
  by_rows.outer = 1;
  tensor.name = info->name;
  tensor.splits = GED_NEW(arena, Ged__V1__Split *, 2);
  tensor.splits[0] = CLONE(arena, &by_columns);
  tensor.splits[1] = CLONE(arena, &by_rows);
  tensor.n_splits = strcmp(info->name, "w") == 0 ? 2 : 1;
  return CLONE(arena, &tensor);
}

static void add_splits(Ged__V1__Plan *whole, ged_arena_t *arena) {
  Ged__V1__Deployment *d = whole->deployment;
  d->split_weights = GED_NEW(arena, Ged__V1__SplitTensor *, d->n_split_weights = 1);
  d->split_weights[0] = split(whole->weights[0], 2, 4, arena);
  d->split_variables = GED_NEW(arena, Ged__V1__SplitTensor *, d->n_split_variables = 3);
  d->split_variables[0] = split(variable_of(whole, "w")->info, 4, 6, arena);
  d->split_variables[1] = split(variable_of(whole, "m")->info, 2, 6, arena);
  d->split_variables[2] = split(variable_of(whole, "k")->info, 2, 2, arena);
}

static void add_classes(Ged__V1__Plan *whole, ged_arena_t *arena) {
  Ged__V1__Deployment *d = whole->deployment;
  GED_VEC(Ged__V1__Program *) programs = {0};
  d->classes = GED_NEW(arena, Ged__V1__RankClass *, CLASSES);
  for (; d->n_classes < CLASSES; d->n_classes++) {
    Ged__V1__RankClass rank_class = GED__V1__RANK_CLASS__INIT;
    Ged__V1__Plan *plan = rank_class.plan = compile_class(d->n_classes ? 2 : 4, arena);
    variable_of(plan, "m")->sharded = true;
    rank_class.first_program = (uint32_t)programs.size;
    rank_class.program_count = (uint32_t)plan->n_programs;
    for (size_t i = 0; i < plan->n_programs; i++) GED_PUSH(arena, &programs, plan->programs[i]);
    plan->n_programs = 0;
    d->classes[d->n_classes] = CLONE(arena, &rank_class);
  }
  whole->programs = programs.data;
  whole->n_programs = programs.size;
}

static void add_ranks(Ged__V1__Deployment *d, ged_arena_t *arena) {
  Ged__V1__SharedPort shared = GED__V1__SHARED_PORT__INIT;
  d->shared = GED_NEW(arena, Ged__V1__SharedPort *, d->n_shared = 1);
  d->shared[0] = CLONE(arena, &shared);
  d->ranks = GED_NEW(arena, Ged__V1__Rank *, d->n_ranks = RANKS);
  for (uint32_t i = 0; i < RANKS; i++) {
    Ged__V1__Rank rank = GED__V1__RANK__INIT;
    Ged__V1__Rows rows = GED__V1__ROWS__INIT;
    rank.device = i;
    rank.rank_class = i / 4;
    rank.returns_results = i == 0;
    rows.first = i < 4 ? 0 : 4;
    rows.count = i < 4 ? 4 : 2;
    rank.rows = GED_NEW(arena, Ged__V1__Rows *, rank.n_rows = 1);
    rank.rows[0] = CLONE(arena, &rows);
    d->ranks[i] = CLONE(arena, &rank);
  }
}

Ged__V1__Plan *mesh_plan(ged_arena_t *arena) {
  Ged__V1__Plan *whole = compile_class(6, arena);
  Ged__V1__Deployment deployment = GED__V1__DEPLOYMENT__INIT;
  deployment.cut = GED__V1__CUT__CUT_N;
  deployment.replicas = RANKS;
  deployment.tensor_parallel = deployment.expert_parallel = 2;
  whole->deployment = CLONE(arena, &deployment);
  add_classes(whole, arena);
  add_ranks(whole->deployment, arena);
  add_splits(whole, arena);
  return whole;
}

static void expect_values(const ged_region_t *region, const int32_t *each_step, int32_t steps) {
  int32_t values[24];
  ASSERT_OK(ged_region_read(region, 0, values, region->bytes));
  for (int32_t i = 0; i < (int32_t)(region->bytes / sizeof *values); i++)
    cr_expect_eq(values[i], 100 * i + steps * each_step[i], "element %d is %d", i, values[i]);
}

static void open_variables(const rig_t *rig, const Ged__V1__Plan *plan, ged_region_t *regions,
                           ged_region_t **named) {
  int32_t values[24];
  for (int32_t i = 0; i < 24; i++) values[i] = 100 * i;
  for (size_t i = 0; i < plan->n_variables; i++) {
    const Ged__V1__TensorInfo *info = plan->variables[i]->info;
    size_t bytes = ged_tensor_info_bytes(info);
    ASSERT_OK(ged_region_alloc(rig->device, bytes, "it", &regions[i]));
    ASSERT_OK(ged_region_write(&regions[i], 0, values, bytes));
    if (!info->name[1]) named[*info->name - 'a'] = &regions[i];
  }
}

void expect_mesh_plan_runs(void) {
  ged_arena_t arena = {0};
  ged_plan_t *plan;
  ASSERT_OK(ged_plan_create(mesh_plan(&arena), &arena, &plan));
  rig_t rig = rig_load(plan, 2, (const void *[]){(int32_t[]){1, 2, 3, 4, 5, 6, 7, 8}});
  ged_region_t regions[4] = {0}, *named[26] = {0};
  open_variables(&rig, ged_plan_message(plan), regions, named);
  int32_t b[8], k[4], x, ranks[2], total = 0;
  ged_loop_t loop = {(const void *[]){(int32_t[]){1, 2, 4, 8, 16, 32}}, (void *[]){b, k, &x, ranks},
                     (ged_region_t *[]){regions, regions + 1, regions + 2, regions + 3}};
  for (int32_t corner = 300; total < 10; corner++) {
    uint64_t steps;
    loop.iterations++;
    if (corner % 2) ASSERT_OK(ged_region_write(named['k' - 'a'], 12, &corner, sizeof corner));
    ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
    total += (int32_t)steps;
    cr_expect_arr_eq(b, ((int32_t[]){1, 2, 5, 6, 3, 4, 7, 8}), sizeof b);
    cr_expect_arr_eq(k, ((int32_t[]){0, 200, 100, corner - (corner == 302)}), sizeof k);
    cr_expect(x == 63 && ranks[0] == 0 && ranks[1] == 2);
    expect_values(
        named['w' - 'a'],
        (int32_t[]){1, 1, 1, 2, 2, 2, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 3, 3, 3, 4, 4, 4}, total);
    expect_values(named['m' - 'a'], (int32_t[]){1, 1, 3, 2, 2, 4, 3, 5, 5, 4, 6, 6}, total);
  }
  for (size_t i = 0; i < GED_COUNT(regions); i++) ged_region_free(rig.device, &regions[i]);
  rig_close(&rig);
  ged_plan_release(plan);
}
