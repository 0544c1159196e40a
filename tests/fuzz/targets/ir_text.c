/* The IR's text form. */
#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutate.h"

/* An op for an op with as many attributes, and a dtype for a dtype. */
static const char *similar_word(uint64_t *seed, const char *old) {
  ged_opcode_t op = ged_op_find(old), other;
  if (op != GED_OP_COUNT) {
    do other = (ged_opcode_t)choose(seed, GED_OP_COUNT);
    while (ged_op_attr_count(other) != ged_op_attr_count(op));
    return ged_ops[other].name;
  }
  ged_dtype_t chosen = (ged_dtype_t)choose(seed, GED_DTYPE_END);
  for (ged_dtype_t dtype = 0; ged_dtype_valid(chosen) && dtype < GED_DTYPE_END; dtype++)
    if (ged_dtype_valid(dtype) && strcmp(ged_dtype_name(dtype), old) == 0)
      return ged_dtype_name(chosen);
  return NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_text(data, size, room, seed, similar_word);
}

ged_status_t fuzz_target(fuzz_input_t *input) {
  uint64_t seed = ged_hash(0, input->data, input->size);
  Ged__V1__BuildOptions options = choose_options(&seed);
  input->hooks.dump = !choose(&seed, 16);
  return fuzz_compile_text(input, fuzz_text(input), &options);
}
