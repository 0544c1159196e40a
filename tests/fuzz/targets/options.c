/* Build options as gectl's flags, a word on each line, applied to a model and a training step. */
#include "core/base/embed.h"
#include "core/base/wire.h"
#include "core/os/flags.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/mutate.h"

GED_EMBED(options_model, "options.onnx"); /* The build makes it from options.txtpb. */

static const char step[] = "%x = Input f32[8,4]\n"
                           "%w = Variable f32[4,4]\n"
                           "%v = Variable f32[4,4]\n"
                           "%h = MatMul %x %w\n"
                           "%y = MatMul %h %v\n"
                           "%ht = Transpose %h perm=[1,0]\n"
                           "%dv = MatMul %ht %y\n"
                           "%dh = MatMul %y %v\n"
                           "%xt = Transpose %x perm=[1,0]\n"
                           "%dw = MatMul %xt %dh\n"
                           "%v1 = Sub %v %dv\n"
                           "%w1 = Sub %w %dw\n"
                           "Assign %v %v1\n"
                           "Assign %w %w1\n"
                           "Output \"y\" %y\n";

static const ProtobufCMessageDescriptor *const schema = &ged__v1__build_options__descriptor;

static const char *another_flag(uint64_t *seed, const char *old) {
  static char flag[64];
  snprintf(flag, sizeof flag, "--%s", schema->fields[choose(seed, schema->n_fields)].name);
  return strncmp(old, "--", 2) == 0 ? flag : NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_text(data, size, room, seed, another_flag);
}

/* The flags of both. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed) {
  (void)seed;
  if (size + other_size > room) return 0;
  memcpy(mempcpy(out, data, size), other, other_size);
  return size + other_size;
}

static ged_status_t parse_flags(fuzz_input_t *input, Ged__V1__BuildOptions *out) {
  ged_flag_t *flags = GED_NEW(&input->arena, ged_flag_t, schema->n_fields);
  for (unsigned i = 0; i < schema->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &schema->fields[i];
    ged_flag_kind_t kind = field->type == PROTOBUF_C_TYPE_STRING   ? GED_FLAG_TEXT
                           : field->type == PROTOBUF_C_TYPE_BOOL   ? GED_FLAG_BOOL
                           : field->type == PROTOBUF_C_TYPE_UINT64 ? GED_FLAG_SIZE
                                                                   : GED_FLAG_COUNT;
    flags[i] = (ged_flag_t){field->name, kind, (char *)out + field->offset};
  }
  GED_VEC(char *) words = {0};
  for (char *rest = (char *)fuzz_text(input); rest && *rest;)
    GED_PUSH(&input->arena, &words, strsep(&rest, "\n"));
  GED_PUSH(&input->arena, &words, NULL);
  return ged_flags_parse(flags, schema->n_fields, words.data, &input->arena, &(ged_words_t){0});
}

ged_status_t fuzz_target(fuzz_input_t *input) {
  Ged__V1__BuildOptions options = GED__V1__BUILD_OPTIONS__INIT;
  GED_TRY(parse_flags(input, &options));
  GED_TRY(ged_options_parse(&options, &input->arena, &(ged_options_t){0}));
  if (!ged_is_text(input->data, input->size)) return GED_OK; /* No request could carry it. */
  if (!*options.input_shape) fuzz_accepted(fuzz_compile_text(input, step, &options));
  ged_onnx_model_t model;
  if (!fuzz_accepted(ged_onnx_split(options_model, (size_t)(options_model_end - options_model),
                                    NULL, &input->arena, &model)))
    fuzz_finding("the target's own model is refused");
  return fuzz_compile_onnx(input, &model, &options);
}
