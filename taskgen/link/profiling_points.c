#include "taskgen/link/profiling_points.h"

#include "taskgen/link/edit.h"

static bool is(const char *name, const char *wanted) { return name && strcmp(name, wanted) == 0; }

/* What a part takes from a slot bears the name of a node that is elsewhere. */
static bool has_node(const ged_part_t *part, const char *name) {
  if (!part->graph) return false;
  GED_EACH_NODE (&part->graph->root, node) {
    bool foreign = node->op == GED_OP_INPUT &&
                   part->inputs.data[ged_attr_int(node, 0)].space == GED__V1__SPACE__SPACE_SLOT;
    if (!foreign && node->output_count && is(node->origin.name, name)) return true;
  }
  return false;
}

static ged_status_t find_start(const ged_partition_t *partition, const char *name,
                               ged_profiling_point_t *out) {
  for (uint32_t i = 0; i < partition->parts.size; i++) {
    *out = (ged_profiling_point_t){i, is(partition->parts.data[i]->node, name)};
    if (out->at_edge || has_node(partition->parts.data[i], name)) return GED_OK;
  }
  return ged_invalid("fp_point \"%s\" matches no node that runs in the step", name);
}

static ged_status_t find_end(const ged_partition_t *partition, const char *name,
                             ged_profiling_point_t *out) {
  for (uint32_t i = (uint32_t)partition->parts.size; i-- > 0;) {
    *out = (ged_profiling_point_t){i, is(partition->parts.data[i]->follows, name)};
    if (out->at_edge || has_node(partition->parts.data[i], name)) return GED_OK;
  }
  return ged_invalid("bp_point \"%s\" matches no node that runs in the step", name);
}

/* The first part to read the data, or the one before the control flow that does. */
static ged_profiling_point_t guess_start(const ged_partition_t *partition) {
  Ged__V1__Space data =
      partition->graph->queues.size ? GED__V1__SPACE__SPACE_QUEUE : GED__V1__SPACE__SPACE_INPUT;
  uint32_t certain = 0;
  for (uint32_t i = 0; i < partition->parts.size; i++) {
    const ged_part_t *part = partition->parts.data[i];
    if (!part->conditional) certain = i;
    for (size_t j = 0; j < part->inputs.size; j++)
      if (part->inputs.data[j].space == data && part->inputs.data[j].index == 0)
        return (ged_profiling_point_t){certain, part->conditional};
  }
  return (ged_profiling_point_t){0};
}

static ged_profiling_point_t guess_end(const ged_partition_t *partition) {
  uint32_t last = (uint32_t)partition->parts.size - 1;
  for (uint32_t i = last + 1; i-- > 0;) {
    const ged_part_t *part = partition->parts.data[i];
    if (part->conditional || !part->graph) continue;
    GED_EACH_NODE (&part->graph->root, node)
      if (node->op == GED_OP_ALL_REDUCE) return (ged_profiling_point_t){i};
  }
  return (ged_profiling_point_t){last, last > 0 && partition->parts.data[last]->only_updates};
}

static bool in_order(const ged_profiling_points_t *points) {
  if (points->start.part != points->end.part) return points->start.part < points->end.part;
  return !points->start.at_edge && !points->end.at_edge;
}

ged_status_t ged_choose_profiling_points(const ged_partition_t *partition,
                                         const ged_options_t *options,
                                         ged_profiling_points_t *out) {
  *out = (ged_profiling_points_t){0};
  if (!options->profiling || partition->parts.size == 1) return GED_OK;
  *out = (ged_profiling_points_t){guess_start(partition), guess_end(partition)};
  if (*options->fp_point) GED_TRY(find_start(partition, options->fp_point, &out->start));
  if (*options->bp_point) GED_TRY(find_end(partition, options->bp_point, &out->end));
  if (!in_order(out) && !*options->bp_point)
    out->end = (ged_profiling_point_t){(uint32_t)partition->parts.size - 1};
  if (!in_order(out) && !*options->fp_point) out->start = (ged_profiling_point_t){0};
  if (in_order(out)) return GED_OK;
  return ged_invalid("bp_point \"%s\" runs before fp_point \"%s\"", options->bp_point,
                     options->fp_point);
}

static bool is_within(const ged_profiling_point_t *point, uint32_t part) {
  return point->part == part && !point->at_edge;
}

ged_options_t ged_options_of_part(const ged_options_t *options,
                                  const ged_profiling_points_t *points, uint32_t part) {
  ged_options_t own = *options;
  if (!is_within(&points->start, part)) own.fp_point = "";
  if (!is_within(&points->end, part)) own.bp_point = "";
  return own;
}

/* Drops the traces that are not a part's to make. Its all-reduces are numbered from *next_id. */
static void prune(const ged_profiling_points_t *points, uint32_t part, bool last,
                  Ged__V1__Program *program, uint64_t *next_id) {
  size_t kept = 0;
  uint64_t shift = *next_id - GED_TRACE_FIRST_ALL_REDUCE;
  for (size_t i = 0; i < program->n_tasks; i++) {
    Ged__V1__Task *task = program->tasks[i];
    uint64_t id = task->log_id;
    if (id >= GED_TRACE_FIRST_ALL_REDUCE && id < GED_TRACE_STEP_END) {
      task->log_id += shift;
      ++*next_id;
    }
    bool starts = id == GED_TRACE_FORWARD_START || id > GED_TRACE_STEP_END;
    if ((!starts || is_within(&points->start, part)) && (id != GED_TRACE_STEP_END || last) &&
        (id != GED_TRACE_BACKWARD_END || is_within(&points->end, part)))
      program->tasks[kept++] = task;
  }
  program->n_tasks = kept;
}

/* A point that no kernel carries stands at an edge of its program. */
static void ensure(Ged__V1__Program *program, uint64_t log_id, bool at_end, ged_arena_t *arena) {
  for (size_t i = 0; i < program->n_tasks; i++)
    if (program->tasks[i]->log_id == log_id) return;
  size_t position = at_end ? program->n_tasks - (ged_program_control(program) != NULL) : 0;
  Ged__V1__Task *task =
      ged_insert_task(program, position, GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE, arena);
  task->node = program->name;
  task->log_id = log_id;
  task->notify = log_id == GED_TRACE_STEP_END;
}

ged_status_t ged_link_profiling_points(const ged_profiling_points_t *points, uint64_t trace_id,
                                       Ged__V1__Program *const *programs, size_t count,
                                       ged_arena_t *arena) {
  uint64_t next_id = GED_TRACE_FIRST_ALL_REDUCE;
  for (uint32_t i = 0; i < count; i++) prune(points, i, i + 1 == count, programs[i], &next_id);
  if (next_id >= GED_TRACE_STEP_END) return ged_invalid("there are more all-reduces than log ids");
  ensure(programs[points->start.part], trace_id, true, arena);
  ensure(programs[points->start.part], GED_TRACE_FORWARD_START, true, arena);
  ensure(programs[points->end.part], GED_TRACE_BACKWARD_END, !points->end.at_edge, arena);
  if (!ged_program_control(programs[count - 1]))
    ensure(programs[count - 1], GED_TRACE_STEP_END, true, arena);
  return GED_OK;
}
