/* The verifier against damaged plans of several programs, and against damaged instances. */
#include "core/plan/specialize.h"
#include "tests/support/damage.h"

/* Its programs: the start, the body, the one that collects, and the end. */
static const char loop_text[] =
    "%x = Input f32[n,3]\n%go = Input bool[]\n%w = Weight f32[3]\n"
    "%y, %all = While %go %x %w carried=1 {\n"
    "%x = Input f32[rows,3]\n%w = Input f32[3]\n%s = Add %x %w\n%y = Concat %s %x axis=0\n"
    "%stop = Const bool[] [0]\n%t = ReduceSum %x axes=[0]\n"
    "Output \"go\" %stop\nOutput \"y\" %y\nOutput \"t\" %t\n}\n"
    "Output \"y\" %y\nOutput \"all\" %all";

static Ged__V1__Task *control_of(const Ged__V1__Program *program) {
  return program->tasks[program->n_tasks - 1];
}

/* That of the first value that the body has taken over. */
static Ged__V1__Buffer *state_of(const Ged__V1__Program *program) {
  size_t i = 0;
  while (program->buffers[i]->space != GED__V1__SPACE__SPACE_SLOT ||
         program->buffers[i]->index != program->moves[0]->target)
    i++;
  return program->buffers[i];
}

Test(linked_verifier, follows_slots_symbols_and_outputs_along_every_path) {
  Ged__V1__Plan *plan = editable(compile_text(loop_text, NULL));
  Ged__V1__Program *start = plan->programs[0], *body = plan->programs[1];
  Ged__V1__Program *collect = plan->programs[2], *end = plan->programs[3];
  EXPECT_REFUSED(start->n_moves, 0, "before that is written");
  EXPECT_REFUSED(body->n_moves, 0, "before that is written");
  EXPECT_REFUSED(body->n_bindings, 0, "\"rows\" before that is bound");
  EXPECT_REFUSED(end->n_bindings, 0, "before that is bound");
  EXPECT_REFUSED(control_of(start)->targets[0], 2, "before that is written");
  EXPECT_REFUSED(control_of(start)->targets[1], 3, "no earlier program starts it");
  EXPECT_REFUSED(collect->n_tasks, 0, "output \"y\" is not written whole");
  Ged__V1__Move **moves = collect->moves;
  collect->moves = (Ged__V1__Move *[]){*moves, *body->moves};
  EXPECT_REFUSED(collect->n_moves, 2, "goes back to program 1 without a slot");
  collect->moves = moves;
  ASSERT_OK(ged_plan_verify(plan, NULL));
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(linked_verifier, checks_moves_bindings_and_switches) {
  Ged__V1__Plan *plan = editable(compile_text(loop_text, NULL));
  Ged__V1__Program *start = plan->programs[0], *body = plan->programs[1];
  Ged__V1__Move *take = body->moves[0], *append = plan->programs[2]->moves[0];
  Ged__V1__Binding *rows = body->bindings[0];
  Ged__V1__Task *choice = control_of(start);
  EXPECT_REFUSED(take->kind, 9, "no known kind");
  EXPECT_REFUSED(take->target, 99, "needs a slot");
  EXPECT_REFUSED(take->target, take->source, "needs a slot");
  EXPECT_REFUSED(take->source, append->target, "does not fit");
  EXPECT_REFUSED(append->source, take->source, "does not fit");
  EXPECT_REFUSED(start->moves[0]->target, append->source, "no open axis 0");
  EXPECT_REFUSED(rows->symbol, 99, "names no symbol");
  EXPECT_REFUSED(rows->space, GED__V1__SPACE__SPACE_OUTPUT, "names no input");
  EXPECT_REFUSED(rows->position, 2, "has no axis 2");
  EXPECT_REFUSED(rows->element, true, "has no integer 0");
  EXPECT_REFUSED(choice->n_targets, 0, "needs 1 targets");
  EXPECT_REFUSED(choice->targets[0], 0, "cannot start program 0");
  EXPECT_REFUSED(choice->targets[0], 4, "cannot start program 4");
  EXPECT_REFUSED(choice->inputs[0]->offset, 1, "reads one scalar");
  EXPECT_REFUSED(choice->inputs[0]->buffer, start->tasks[0]->outputs[0]->buffer + 99, "no buffer");
  EXPECT_REFUSED(control_of(body)->targets[0], 1, "cannot start program 1");
  EXPECT_REFUSED(plan->slots[0]->dtype, 99, "element type 99");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(linked_verifier, checks_open_programs_and_then_their_instances) {
  Ged__V1__Plan *plan = editable(compile_text(loop_text, NULL));
  Ged__V1__Program *body = plan->programs[1], *instance;
  Ged__V1__Size *last = body->sizes[body->n_sizes - 1];
  Ged__V1__Buffer *slot = state_of(body);
  EXPECT_REFUSED(last->kind, 99, "no known kind");
  EXPECT_REFUSED(body->sizes[0]->kind, GED__V1__SIZE_KIND__SIZE_KIND_SUM, "not earlier sizes");
  EXPECT_REFUSED(slot->open_bytes, 99, "refers to no size");
  EXPECT_REFUSED(slot->n_open_dims, 1, "refers to no size");
  EXPECT_REFUSED(slot->index, 99, "no tensor 99");
  EXPECT_REFUSED(body->tasks[0]->outputs[0]->open_offset, 99, "refers to no size");
  EXPECT_REFUSED(plan->programs[4]->n_tasks, 0, "loading does not fill it");

  ged_arena_t arena = {0};
  ASSERT_OK(ged_program_specialize(plan, body, (int64_t[]){4, 4, 4, 4}, &arena, &instance));
  ASSERT_OK(ged_plan_verify_instance(plan, 1, instance, NULL));
  EXPECT_ERROR(ged_plan_verify_instance(plan, 1, body, NULL), "yet to be resolved");
  slot = state_of(instance);
  slot->dims[0]--;
  EXPECT_ERROR(ged_plan_verify_instance(plan, 1, instance, NULL), "not the size");
  slot->bytes -= 3 * sizeof(float);
  EXPECT_ERROR(ged_plan_verify_instance(plan, 1, instance, NULL), "reaches outside");
  ged_arena_clear(&arena);
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(linked_verifier, keeps_gears_apart) {
  Ged__V1__Plan *plan = editable(
      compile_text("%x = Input f32[n]\n%s = GearValues i64[1]\n"
                   "%i = StreamSwitchN %s i32[] type=1 order=[0] values=[2,4] combined=[2,4]\n"
                   "%y = Case %i %x {\n%x = Input f32[2]\n%y = Neg %x\nOutput \"y\" %y\n"
                   "} {\n%x = Input f32[4]\n%y = Neg %x\nOutput \"y\" %y\n}\nOutput \"y\" %y",
                   NULL));
  Ged__V1__Task *choice = control_of(plan->programs[0]);
  EXPECT_REFUSED(choice->targets[0], 2, "cannot start program 2");
  EXPECT_REFUSED(choice->n_targets, 1, "needs 2 targets");
  EXPECT_REFUSED(plan->programs[0]->n_tasks, 0, "does not choose among its gears");
  EXPECT_REFUSED(plan->n_gears, 0, "only the step of a plan with gears");
  EXPECT_REFUSED(plan->gears[1]->inputs[0]->dims[0], 2, "the shapes of gear 0");
  EXPECT_REFUSED(plan->gears[1]->inputs[0]->dims[0], -1, "has extent -1");
  EXPECT_REFUSED(plan->gears[1]->inputs[0]->dims[0], 3, "the plan takes f32[3]");
  EXPECT_REFUSED(plan->gears[1]->outputs[0]->dims[0], 3, "the plan takes f32[3]");
  EXPECT_REFUSED(plan->gears[1]->n_outputs, 0, "too few or too many");
  EXPECT_REFUSED(plan->inputs[0]->dims[0], 2, "the plan takes f32[2]");
  ged__v1__plan__free_unpacked(plan, NULL);
}
