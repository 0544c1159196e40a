/* A plan file, and what a run derives from one that is verified. */
#include <endian.h>

#include "core/api/summary.h"
#include "core/plan/ranks.h"
#include "core/plan/specialize.h"
#include "core/verify/verify.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutate.h"

enum { SIZE_AT = 16, CHECKSUM_AT = 24, HEADER = CHECKSUM_AT + sizeof(ged_digest_t) };

/* Anyone who can change a file can also mend its checksum. */
static size_t seal(uint8_t *file, size_t message_size) {
  ged_digest_t checksum = ged_digest(file + HEADER, message_size);
  memcpy(file + SIZE_AT, &(uint64_t){htole64(message_size)}, sizeof(uint64_t));
  memcpy(file + CHECKSUM_AT, &checksum, sizeof checksum);
  return HEADER + message_size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  if (size <= HEADER || size > room || seed % 128 == 0) return LLVMFuzzerMutate(data, size, room);
  return seal(data, mutate_message(&ged__v1__plan__descriptor, data + HEADER, size - HEADER,
                                   room - HEADER, seed));
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed) {
  if (size <= HEADER || other_size <= HEADER || room <= HEADER) return 0;
  ProtobufCBinaryData own = {size - HEADER, (uint8_t *)data + HEADER};
  ProtobufCBinaryData donor = {other_size - HEADER, (uint8_t *)other + HEADER};
  memcpy(out, data, HEADER);
  return seal(out, cross_messages(&ged__v1__plan__descriptor, own, donor, out + HEADER,
                                  room - HEADER, seed));
}

static ged_status_t resolve(fuzz_input_t *input, const Ged__V1__Plan *plan, size_t number,
                            const int64_t *symbols) {
  Ged__V1__Program *instance;
  GED_TRY(ged_program_specialize(plan, plan->programs[number], symbols, &input->arena, &instance));
  return ged_plan_verify_instance(plan, number, instance, input->arena.budget);
}

static void resolve_all(fuzz_input_t *input, const Ged__V1__Plan *plan, uint64_t *seed) {
  int64_t *symbols = GED_NEW(&input->arena, int64_t, plan->n_symbols);
  for (size_t i = 0; i < plan->n_symbols; i++) symbols[i] = (int64_t)choose(seed, 6);
  for (size_t i = 0; i < plan->n_programs; i++)
    if (ged_program_is_open(plan->programs[i])) ged_status_free(resolve(input, plan, i, symbols));
}

static void resolve_classes(fuzz_input_t *input, const Ged__V1__Plan *plan, uint64_t *seed) {
  if (!plan->deployment) resolve_all(input, plan, seed);
  for (size_t i = 0; plan->deployment && i < plan->deployment->n_classes; i++) {
    Ged__V1__Plan own = ged_class_plan(plan, i);
    resolve_all(input, &own, seed);
  }
}

ged_status_t fuzz_target(fuzz_input_t *input) {
  ged_plan_t *plan;
  ged_status_t refusal = ged_plan_open(input->data, input->size, input->arena.budget, &plan);
  ged_status_free(refusal);
  if (refusal) return GED_OK;
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  fuzz_check_json(&summary.base);
  resolve_classes(input, ged_plan_message(plan),
                  &(uint64_t){ged_hash(0, input->data, input->size)});
  ged_plan_release(plan);
  return GED_OK;
}
