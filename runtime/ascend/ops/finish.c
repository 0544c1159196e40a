/* Where a script's temporaries lie: in the kernel's outputs if they are its results, and otherwise
 * in the scratch.
 *
 * A plan may put an output in the place of an input, which only a launch can see. So a result that
 * would overwrite an input too early has room in the scratch as well, and a closing copy. */
#include "runtime/ascend/ops/emit.h"

/* The inputs that a plan could overlay with a result, and that are read once it is written. */
static uint32_t find_hazards(const npu_script_t *s, const ged_kernel_t *kernel,
                             npu_value_t result) {
  if (!ged_op_is(kernel->operations->op, GED_ELEMENTWISE | GED_REF)) return 0;
  uint32_t hazards = 0;
  for (size_t i = result->buffer->first; i < s->calls.size; i++) {
    const npu_call_t *call = &s->calls.data[i];
    for (const npu_argument_t *it = call->arguments; it < call->arguments + call->count; it++) {
      if (!it->view || it->view->buffer->kind != NPU_OPERAND) continue;
      size_t input = it->view->buffer->operand;
      if (ged_type_bytes(&s->operands[input].type) == result->buffer->bytes) hazards |= 1U << input;
    }
  }
  return hazards;
}

/* aclnn promises to read strided tensors, but not to write them. */
static bool can_house(npu_value_t output, npu_value_t result) {
  const npu_buffer_t *buffer = result->buffer;
  return buffer->kind == NPU_TEMPORARY && !buffer->in_output && npu_is_row_major(result) &&
         buffer->bytes == ged_type_bytes(&result->type) && npu_is_row_major(output);
}

static bool needs_room(const npu_buffer_t *buffer) {
  return buffer->first != SIZE_MAX && (!buffer->in_output || buffer->hazards);
}

static size_t end_of(const npu_buffer_t *buffer) {
  return buffer->offset + npu_padded((size_t)buffer->bytes);
}

/* Each takes the lowest offset that is free while it lives. */
static void place_temporaries(npu_script_t *s) {
  npu_buffer_t **placed = GED_NEW(s->arena, npu_buffer_t *, s->temporaries.size); /* By offset. */
  size_t count = 0;
  for (size_t i = 0; i < s->temporaries.size; i++) {
    npu_buffer_t *buffer = s->temporaries.data[i];
    if (!needs_room(buffer)) continue;
    for (size_t j = 0; j < count && placed[j]->offset < end_of(buffer); j++)
      if (placed[j]->first <= buffer->last && buffer->first <= placed[j]->last &&
          end_of(placed[j]) > buffer->offset)
        buffer->offset = end_of(placed[j]);
    size_t at = count++;
    for (; at > 0 && placed[at - 1]->offset > buffer->offset; at--) placed[at] = placed[at - 1];
    placed[at] = buffer;
    if (end_of(buffer) > s->temporary_bytes) s->temporary_bytes = end_of(buffer);
  }
}

void npu_finish(npu_script_t *script, const ged_kernel_t *kernel, const npu_value_t *results) {
  npu_value_t *outputs = GED_NEW(script->arena, npu_value_t, kernel->output_count);
  for (size_t i = 0; i < kernel->output_count; i++) {
    outputs[i] = npu_operand(script, kernel->input_count + i);
    outputs[i]->buffer->bytes =
        npu_span(outputs[i]) * (int64_t)ged_dtype_size(outputs[i]->type.dtype);
    if (!can_house(outputs[i], results[i])) continue;
    npu_buffer_t *buffer = results[i]->buffer;
    buffer->in_output = true;
    buffer->operand = kernel->input_count + i;
    buffer->hazards = find_hazards(script, kernel, results[i]);
  }
  for (size_t i = 0; i < kernel->output_count; i++) {
    const npu_buffer_t *buffer = results[i]->buffer;
    if (!buffer->in_output || buffer->hazards || buffer->operand != kernel->input_count + i)
      npu_copy(script, outputs[i], results[i]);
  }
  place_temporaries(script);
}
