#include "clients/gectl/data.h"
#include "core/import/onnx/onnx.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/gectl/npy.h"
#include "clients/gectl/output.h"
#include "core/base/alloc.h"
#include "core/ir/loop.h"
#include "core/target/options.h"

static const char *input_path(ged_invocation_t *invocation, size_t index, const char *extension) {
  const char *path =
      ged_arena_printf(&invocation->arena, "%s/input_%zu.%s", invocation->data, index, extension);
  return access(path, F_OK) == 0 ? path : NULL;
}

static ged_status_t parse_tensor(ged_file_t file, bool is_npy, ged_arena_t *arena,
                                 ged_onnx_weight_t *out) {
  return is_npy ? ged_npy_read(file, arena, &out->type, &out->data)
                : ged_onnx_read_tensor(file.data, file.size, arena, out);
}

/* A tensor file of --data. Only a .pb file may carry a name. */
typedef struct {
  const char *path;
  ged_onnx_weight_t tensor;
} data_file_t;

static ged_status_t read_file(const ged_model_file_t *model, size_t index, data_file_t *out) {
  ged_invocation_t *invocation = model->invocation;
  const char *pb = input_path(invocation, index, "pb"), *npy = input_path(invocation, index, "npy");
  if (!pb == !npy)
    return ged_invalid("%s has %s input_%zu.pb %s input_%zu.npy for input \"%s\"", invocation->data,
                       pb ? "both" : "neither", index, pb ? "and" : "nor", index,
                       model->onnx.inputs[index].name);
  *out = (data_file_t){pb ? pb : npy, {.name = ""}};
  ged_file_t file;
  GED_TRY(ged_inputs_map(&invocation->inputs, out->path, &invocation->arena, &file));
  return ged_status_wrap(parse_tensor(file, npy, &invocation->arena, &out->tensor), "%s",
                         out->path);
}

/* Finds the input that a file is for: the one that it names, or else the one of its number. A model
 * of one input leaves no doubt, so there any name will do that is not a weight's. */
static ged_status_t find_input(const ged_model_file_t *model, const ged_map_t *inputs_by_name,
                               const data_file_t *file, size_t number, size_t *out) {
  const char *name = file->tensor.name;
  const ged_onnx_input_t *named = *name ? ged_map_get(inputs_by_name, name) : NULL;
  *out = named ? (size_t)(named - model->onnx.inputs) : number;
  if (named || !*name || (model->onnx.input_count == 1 && !ged_map_get(&model->weights, name)))
    return GED_OK;
  return ged_invalid("%s holds a tensor named \"%s\", and the model has no such input without an "
                     "initializer; give it an input's name, or none",
                     file->path, name);
}

static Ged__V1__Tensor *as_input(ged_onnx_weight_t tensor, const ged_onnx_input_t *input,
                                 ged_arena_t *arena) {
  /* NumPy has no bfloat16, so it and older ONNX releases store the bits as uint16. */
  if (input->dtype == GED_BF16 && tensor.type.dtype == GED_U16) tensor.type.dtype = GED_BF16;
  /* torchair declares a size as a scalar, and feeds it as a list of one. */
  if (input->rank == 0 && tensor.type.rank == 1 && *tensor.type.dims == 1) tensor.type.rank = 0;
  Ged__V1__Tensor *made = ged_tensor_new(arena, input->name, &tensor.type);
  made->data = (ProtobufCBinaryData){(size_t)ged_type_bytes(&tensor.type), (void *)tensor.data};
  return made;
}

/* There are as many files as inputs, so every input has one unless two files are for the same. */
static ged_status_t read_inputs(const ged_model_file_t *model, Ged__V1__Tensor **out) {
  ged_arena_t *arena = &model->invocation->arena;
  const ged_onnx_input_t *inputs = model->onnx.inputs;
  size_t count = model->onnx.input_count;
  ged_map_t by_name = {0};
  for (size_t i = 0; i < count; i++)
    ged_map_put(&by_name, arena, inputs[i].name, (void *)&inputs[i]);
  const char **paths = GED_NEW(arena, const char *, count);
  for (size_t number = 0, index; number < count; number++) {
    data_file_t file;
    GED_TRY(read_file(model, number, &file));
    GED_TRY(find_input(model, &by_name, &file, number, &index));
    if (paths[index])
      return ged_invalid("%s and %s are both for input \"%s\", by their tensors' names or their "
                         "numbers",
                         paths[index], file.path, inputs[index].name);
    paths[index] = file.path;
    out[index] = as_input(file.tensor, &inputs[index], arena);
  }
  return GED_OK;
}

static bool is_open(const ged_onnx_input_t *input) {
  for (int axis = 0; axis < input->rank; axis++)
    if (input->dims[axis] < 0) return true;
  return input->rank < 0;
}

static bool leaves_open(const ged_input_shape_t *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] < 0) return true;
  return false;
}

/* Whether the options ask for a plan that takes more than one shape. */
static bool wants_many_shapes(const ged_options_t *options) {
  for (size_t i = 0; i < options->input_shape_count; i++)
    if (leaves_open(&options->input_shapes[i])) return true;
  return options->gears.count;
}

/* A shape that the model fixes is not repeated, so that the key is that of a plain compile. */
static ged_status_t add_shapes(const ged_model_file_t *model, Ged__V1__Tensor *const *inputs) {
  ged_invocation_t *invocation = model->invocation;
  ged_options_t given;
  GED_TRY(ged_options_parse(&invocation->options, &invocation->arena, &given));
  if (model->onnx.geared || wants_many_shapes(&given)) return GED_OK;
  char *text;
  size_t size;
  FILE *out = ged_allocated(open_memstream(&text, &size));
  for (size_t i = 0; i < model->onnx.input_count; i++) {
    if (!is_open(&model->onnx.inputs[i]) || ged_options_input_shape(&given, inputs[i]->name))
      continue;
    fprintf(out, "%s:", inputs[i]->name);
    for (size_t axis = 0; axis < inputs[i]->n_dims; axis++)
      fprintf(out, "%s%" PRId64, axis ? "," : "", inputs[i]->dims[axis]);
    fputc(';', out);
  }
  fputs(invocation->options.input_shape, out);
  fclose(out);
  invocation->options.input_shape = ged_arena_strdup(&invocation->arena, text);
  free(text);
  return GED_OK;
}

ged_status_t ged_data_read(const ged_model_file_t *model, Ged__V1__RunGraphRequest *request) {
  ged_invocation_t *invocation = model->invocation;
  struct stat folder;
  if (stat(invocation->data, &folder)) return ged_file_error(invocation->data);
  if (!S_ISDIR(folder.st_mode)) return ged_invalid("%s: --data takes a folder", invocation->data);
  size_t count = request->n_inputs = model->onnx.input_count;
  if (input_path(invocation, count, "pb") || input_path(invocation, count, "npy"))
    return ged_invalid("%s has input_%zu, and the model has only %zu inputs without an initializer",
                       invocation->data, count, count);
  request->inputs = GED_NEW(&invocation->arena, Ged__V1__Tensor *, count);
  GED_TRY(read_inputs(model, request->inputs));
  return invocation->plan ? GED_OK : add_shapes(model, request->inputs);
}

static void fill_randomly(const ged_type_t *type, void *data, unsigned short state[3]) {
  bool real = ged_dtype_in(type->dtype, GED_FLOATS);
  for (int64_t i = 0, count = ged_type_elements(type); i < count; i++) {
    double draw = erand48(state); /* POSIX fixes its sequence. */
    ged_set_real(type->dtype, data, i, real ? draw / 10 : draw >= 0.5);
  }
}

static ged_status_t invent(const Ged__V1__TensorInfo *info, unsigned short state[3],
                           ged_arena_t *arena, Ged__V1__Tensor **out) {
  ged_type_t type;
  GED_TRY(ged_type_make(info->dtype, info->dims, info->n_dims, &type));
  Ged__V1__Tensor *tensor = *out = ged_tensor_new(arena, info->name, &type);
  tensor->data.len = (size_t)ged_type_bytes(&type);
  GED_TRY(ged_arena_try_alloc(arena, tensor->data.len, info->name, (void **)&tensor->data.data));
  fill_randomly(&type, tensor->data.data, state);
  return GED_OK;
}

/* A tensor that is to be invented takes its shape from input_shape, or else from the first gear.
 * `position` counts through the inputs and then the queues' tensors. */
static ged_status_t choose_shape(ged_invocation_t *invocation, const Ged__V1__PlanSummary *plan,
                                 size_t position, Ged__V1__TensorInfo *info) {
  if (!ged_tensor_info_open(info)) return GED_OK;
  ged_options_t options;
  GED_TRY(ged_options_parse(&invocation->options, &invocation->arena, &options));
  const ged_input_shape_t *shape = ged_options_input_shape(&options, info->name);
  if (shape && !leaves_open(shape)) {
    info->dims = (int64_t *)shape->dims;
    info->n_dims = (size_t)shape->rank;
  } else if (plan->n_gears && position < plan->gears[0]->n_inputs) {
    info->dims = plan->gears[0]->inputs[position]->dims;
    info->n_dims = plan->gears[0]->inputs[position]->n_dims;
  } else {
    return ged_invalid("the shape of \"%s\" is open, and a run needs one: give %s--input_shape "
                       "without -1",
                       info->name, position < plan->n_inputs ? "--data, or " : "");
  }
  return GED_OK;
}

static ged_status_t invent_input(ged_invocation_t *invocation, const Ged__V1__PlanSummary *plan,
                                 size_t position, Ged__V1__TensorInfo info, unsigned short state[3],
                                 Ged__V1__Tensor **out) {
  GED_TRY(choose_shape(invocation, plan, position, &info));
  return invent(&info, state, &invocation->arena, out);
}

ged_status_t ged_data_generate(ged_invocation_t *invocation, const Ged__V1__PlanSummary *plan,
                               Ged__V1__RunGraphRequest *request) {
  unsigned short state[3] = {1, 2, 3};
  request->n_inputs = plan->n_inputs;
  request->inputs = GED_NEW(&invocation->arena, Ged__V1__Tensor *, plan->n_inputs);
  for (size_t i = 0; i < plan->n_inputs; i++)
    GED_TRY(invent_input(invocation, plan, i, *plan->inputs[i], state, &request->inputs[i]));
  return GED_OK;
}

ged_status_t ged_data_generate_batch(ged_invocation_t *invocation, const Ged__V1__PlanSummary *plan,
                                     Ged__V1__RunGraphRequest *request) {
  unsigned short state[3] = {4, 5, 6};
  GED_VEC(Ged__V1__Tensor *) batch = {0};
  for (size_t i = 0; i < plan->n_queues; i++) {
    for (size_t j = 0; j < plan->queues[i]->n_tensors; j++) {
      Ged__V1__Tensor *tensor;
      GED_TRY(invent_input(invocation, plan, plan->n_inputs + batch.size,
                           *plan->queues[i]->tensors[j], state, &tensor));
      GED_PUSH(&invocation->arena, &batch, tensor);
    }
  }
  request->n_batch = batch.size;
  request->batch = batch.data;
  return GED_OK;
}

ged_status_t ged_data_generate_variable(const Ged__V1__PlanSummary *plan, size_t index,
                                        ged_arena_t *arena, Ged__V1__Tensor **out) {
  const Ged__V1__TensorInfo *info = plan->variables[index]->info;
  GED_TRY(invent(info, (unsigned short[]){index, index >> 16, 7}, arena, out));
  if (strcmp(info->name, GED_GLOBAL_STEP) == 0) memset((*out)->data.data, 0, (*out)->data.len);
  return GED_OK;
}

ged_status_t ged_data_write(const Ged__V1__RunGraphResponse *response, const char *folder,
                            ged_arena_t *arena) {
  for (size_t i = 0; i < response->n_outputs; i++) {
    const Ged__V1__Tensor *tensor = response->outputs[i];
    ged_type_t type;
    GED_TRY(ged_type_make(tensor->dtype, tensor->dims, tensor->n_dims, &type));
    const char *path = ged_arena_printf(arena, "%s/output_%zu.npy", folder, i);
    ged_output_t output;
    GED_TRY(ged_output_open(path, arena, &output));
    ged_npy_write(output.stream, &type, tensor->data.data);
    GED_TRY(ged_output_commit(&output));
  }
  return GED_OK;
}
