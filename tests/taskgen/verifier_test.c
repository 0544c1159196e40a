/* The verifier against plans that the compiler made and a test then damaged. */
#include <stdlib.h>

#include "core/plan/task.h"
#include "tests/support/damage.h"

static const char text[] = "%x = Input f32[16,16]\n%w = Weight f32[16,16]\n%a = MatMul %x %w\n"
                           "%b = MatMul %a %a\n%v, %i = TopK %b axis=1 k=2 largest=1\n"
                           "%y = Neg %v\nOutput \"y\" %y";

Test(verifier, names_each_kind_of_damage) {
  Ged__V1__Plan *plan = editable(compile_text(text, NULL));
  Ged__V1__Program *step = plan->programs[0];
  Ged__V1__Task *a = step->tasks[0], *b = step->tasks[1], *top = step->tasks[2];
  Ged__V1__Buffer *first = step->buffers[a->writes[0]], *second = step->buffers[b->writes[0]];
  EXPECT_REFUSED(second->offset, first->offset, "\"b\" takes the memory of \"a\"");
  EXPECT_REFUSED(second->offset, step->arena_bytes, "ends outside");
  EXPECT_REFUSED(second->offset, UINT64_MAX - 63, "ends outside");
  EXPECT_REFUSED(second->bytes, 512, "reaches outside \"b\"");
  EXPECT_REFUSED(a->stream, 1, "no stream 1");
  EXPECT_REFUSED(a->inputs[0]->offset, 1, "reaches outside \"x\"");
  EXPECT_REFUSED(a->inputs[0]->strides[0], -16, "reaches outside \"x\"");
  EXPECT_REFUSED(a->inputs[0]->dims[1], 8, "inner extents differ");
  EXPECT_REFUSED(a->inputs[0]->kind, GED__V1__OPERAND_KIND__OPERAND_KIND_CONSTANT, "and is not");
  EXPECT_REFUSED(a->inputs[0]->buffer, b->writes[0], "that nothing has written");
  EXPECT_REFUSED(a->outputs[0]->buffer, a->reads[0], "read-only");
  EXPECT_REFUSED(a->outputs[0]->strides[0], 0, "twice");
  EXPECT_REFUSED(b->outputs[0]->buffer, b->reads[0], "overwrites its own input");
  EXPECT_REFUSED(b->n_reads, 0, "not its operands' buffers");
  EXPECT_REFUSED(b->steps[0]->op, "Reshape", "no kernel \"Reshape\"");
  EXPECT_REFUSED(top->workspace, NULL, "needs a workspace of 32 bytes");
  EXPECT_REFUSED(step->n_tasks, 3, "output \"y\" is not written");
  EXPECT_REFUSED(plan->n_programs, 1, "that nothing has written");
  EXPECT_REFUSED(plan->weights[0]->dims[0], 15, "not the size of \"w\"");
  ASSERT_OK(ged_plan_verify(plan, NULL));
  ged__v1__plan__free_unpacked(plan, NULL);
}

/* Expects the plan to be refused without any one of its waits, and counts them. */
static size_t drop_each_wait(Ged__V1__Plan *plan) {
  Ged__V1__Program *step = plan->programs[0];
  size_t dropped = 0;
  for (size_t i = 0; i < step->n_tasks; i++) {
    Ged__V1__Task *task = step->tasks[i];
    if (task->kind != GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT) continue;
    memmove(step->tasks + i, step->tasks + i + 1, (--step->n_tasks - i) * sizeof task);
    EXPECT_ERROR(ged_plan_verify(plan, NULL), "program \"step\"");
    memmove(step->tasks + i + 1, step->tasks + i, (step->n_tasks++ - i) * sizeof task);
    step->tasks[i] = task;
    dropped++;
  }
  return dropped;
}

/* Tensors this large make streams wait for each other only to free memory. */
Test(verifier, misses_no_dropped_wait_that_was_made_for_memory) {
  size_t dropped = 0;
  for (uint64_t seed = 0, state = 0; seed < 40; seed++) {
    char graph[8192], *at = graph + sprintf(graph, "%%x0 = Input f32[1024,1024]\n");
    for (unsigned i = 1; i < 40; i++) {
      unsigned a = i - 1 - next_random(&state) % (i < 4 ? i : 4), b = next_random(&state) % i;
      at += next_random(&state) % 3 ? sprintf(at, "%%x%u = MatMul %%x%u %%x%u\n", i, a, b)
                                    : sprintf(at, "%%x%u = Softmax %%x%u axis=1\n", i, a);
      at += sprintf(at, "%%m%u = ReduceMax %%x%u axes=[1]\nOutput \"%u\" %%m%u\n", i, i, i, i);
    }
    Ged__V1__Plan *plan = editable(compile_text(graph, OPTIONS(.max_streams = 2 + seed % 3)));
    dropped += drop_each_wait(plan);
    ged__v1__plan__free_unpacked(plan, NULL);
  }
  cr_expect_gt(dropped, 200);
}

Test(verifier, misses_no_dropped_wait_and_no_output_moved_onto_an_input) {
  size_t dropped = 0, moved = 0;
  for (uint64_t seed = 0; seed < 30; seed++) {
    char *graph = random_graph(seed, 30);
    Ged__V1__Plan *plan =
        editable(compile_text(graph, OPTIONS(.soc_version = "Ascend910B3", .max_streams = 4)));
    Ged__V1__Program *step = plan->programs[0];
    dropped += drop_each_wait(plan);
    for (size_t i = 0; i < step->n_tasks; i++) {
      Ged__V1__Task *task = step->tasks[i];
      if (task->n_reads == 0) continue;
      Ged__V1__Buffer *in = step->buffers[task->reads[0]], *out = step->buffers[task->writes[0]];
      if (in == out || in->space != out->space || in->space != GED__V1__SPACE__SPACE_ARENA)
        continue;
      EXPECT_REFUSED(out->offset, in->offset, "program \"step\"");
      moved++;
    }
    ged__v1__plan__free_unpacked(plan, NULL);
    free(graph);
  }
  cr_expect(dropped > 50 && moved > 50, "only %zu and %zu", dropped, moved);
}

Test(verifier, keeps_each_engine_to_its_memory) {
  const Ged__V1__MemoryType host = GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST;
  const Ged__V1__MemoryType device = GED__V1__MEMORY_TYPE__MEMORY_TYPE_DEVICE;
  const char *mixed =
      "%x = Input f32[4]\n%w = Weight f32[4]\n%a = Neg %x\n%b = Fmod %a %w\nOutput \"y\" %b";
  Ged__V1__Plan *plan =
      editable(compile_text(mixed, OPTIONS(.soc_version = "Ascend910B3", .max_streams = 1)));
  Ged__V1__Program *step = plan->programs[0];
  Ged__V1__Task *a = step->tasks[0], *down = step->tasks[1], *b = step->tasks[2];
  Ged__V1__Buffer **buffers = step->buffers;
  EXPECT_REFUSED(a->engine, b->engine, "DNN_VM_HOST_CPU cannot reach \"x\"");
  EXPECT_REFUSED(b->engine, a->engine, "AIcoreEngine cannot reach \"a\", which is in the host's");
  EXPECT_REFUSED(down->engine, a->engine, "AIcoreEngine cannot reach");
  EXPECT_REFUSED(a->engine, down->engine, "only makes transfers");
  EXPECT_REFUSED(a->engine, "GPU", "has no engine \"GPU\"");
  EXPECT_REFUSED(buffers[down->writes[0]]->memory_type, device, "within one memory");
  EXPECT_REFUSED(buffers[a->reads[0]]->memory_type, host, "must be in the device's memory");
  EXPECT_REFUSED(buffers[a->writes[0]]->memory_type, 0, "in no memory");
  uint64_t top = step->arena_bytes;
  step->arena_bytes += 512;
  EXPECT_REFUSED(buffers[a->writes[0]]->offset, top, "must lie above");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(plan_file, opens_whole_or_says_why_not) {
  ged_plan_t *plan = compile_text(text, NULL), *opened;
  size_t size;
  const uint8_t *file = ged_plan_file(plan, &size);
  ASSERT_OK(ged_plan_open(file, size, NULL, &opened));
  cr_expect_str_eq(ged_plan_message(opened)->key, ged_plan_message(plan)->key);
  ged_plan_release(opened);
  EXPECT_ERROR(ged_plan_open(file + 1, size - 1, NULL, &opened), "not a plan file");
  EXPECT_ERROR(ged_plan_open(file, 20, NULL, &opened), "truncated");
  EXPECT_ERROR(ged_plan_open(file, size - 1, NULL, &opened), "truncated");
  uint8_t *copy = memcpy(malloc(size), file, size);
  copy[size / 2] ^= 1;
  EXPECT_ERROR(ged_plan_open(copy, size, NULL, &opened), "checksum");
  copy[8] = 3;
  EXPECT_ERROR(ged_plan_open(copy, size, NULL, &opened), "format version 3");
  free(copy);
  ged_plan_release(plan);
}

Test(verifier, guards_variables_queues_and_the_loop) {
  Ged__V1__Plan *plan = editable(compile_text(
      "%x = GetNext \"q\" f32[2]\n%v = Variable f32[2]\n%s = Add %v %x\nAssign %v %s", NULL));
  Ged__V1__Program *step = plan->programs[0], *repeat = plan->programs[1];
  Ged__V1__Task *update = step->tasks[0], *control = step->tasks[step->n_tasks - 1];
  EXPECT_REFUSED(plan->variables[0]->assigned, false, "\"v\", which is read-only");
  EXPECT_REFUSED(update->outputs[0]->buffer, update->inputs[1]->buffer,
                 "\"x\", which is read-only");
  EXPECT_REFUSED(plan->variables[1]->info->name, "v", "listed twice");
  EXPECT_REFUSED(step->buffers[update->reads[1]]->space, GED__V1__SPACE__SPACE_VARIABLE,
                 "same memory");
  EXPECT_REFUSED(control->targets[1], 3, "cannot start program 3");
  EXPECT_REFUSED(control->inputs[0]->buffer, update->reads[0], "compares two counters");
  EXPECT_REFUSED(repeat->tasks[1]->targets[0], 1, "cannot start program 1");
  EXPECT_REFUSED(update->kind, GED__V1__TASK_KIND__TASK_KIND_MODEL_EXIT, "must end the step");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(verifier, follows_the_parts_of_a_concatenation) {
  Ged__V1__Plan *plan = editable(compile_text(
      "%x = Input f32[4,3]\n%a = Neg %x\n%y = Concat %x %a %x axis=1\nOutput \"y\" %y", NULL));
  Ged__V1__Operand *written = plan->programs[0]->tasks[0]->outputs[0];
  Ged__V1__Operand *read = plan->programs[0]->tasks[1]->inputs[1];
  EXPECT_REFUSED(written->offset, 4, "that nothing has written");
  EXPECT_REFUSED(written->strides[0], 2, "twice");
  written->offset = 4;
  EXPECT_REFUSED(read->offset, 4, "overwrites its own input 1");
  ged__v1__plan__free_unpacked(plan, NULL);
}
