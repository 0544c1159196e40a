/* Convolutions. aclnn promises only pads that are equal on both sides, and not long. */
#include "runtime/ascend/ops/window.h"

enum { MAX_PAD = 255 };

static const int64_t no_margins[NPU_PLANE];

static int64_t count_windows(const npu_window_t *window, int i, int64_t padded, int64_t kernel) {
  int64_t room = padded - (kernel - 1) * window->dilations[i] - 1;
  return room < 0 ? 0 : room / window->strides[i] + 1;
}

/* Writes out the pads, unless aclnn takes `before` and that on both sides gives the same windows.
 */
static npu_value_t even_out(npu_script_t *s, npu_value_t x, npu_value_t filter,
                            npu_window_t *window) {
  int64_t before[4] = {0}, after[4] = {0};
  for (int i = 0; i < NPU_PLANE; i++) {
    int64_t extent = x->type.dims[2 + i] + window->before[i], kernel = filter->type.dims[2 + i];
    if (window->before[i] <= MAX_PAD &&
        count_windows(window, i, extent + window->before[i], kernel) ==
            count_windows(window, i, extent + window->after[i], kernel))
      continue;
    before[2 + i] = window->before[i];
    after[2 + i] = window->after[i];
    window->before[i] = 0;
  }
  return npu_frame(s, x, before, after, 0);
}

static void convolve(npu_script_t *s, const ged_operation_t *operation,
                     const npu_value_t tensors[3], const npu_window_t *window,
                     const int64_t *extension) {
  NPU_CALL(s, Convolution, IMAGE_IN(tensors[0]), IMAGE_IN(tensors[1]), IN(NULL),
           LIST(window->strides, NPU_PLANE), LIST(window->before, NPU_PLANE),
           LIST(window->dilations, NPU_PLANE), NUMBER(operation->op == GED_OP_CONV_TRANSPOSE),
           LIST(extension, NPU_PLANE), NUMBER(operation->attrs[GED_WINDOW_GROUPS].ints[0]),
           IMAGE_OUT(tensors[2]), EXACT_CUBE);
}

void npu_conv(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
              npu_value_t *out) {
  npu_window_t window = npu_window(operation);
  npu_value_t filter = npu_as_plane(s, in[1]);
  npu_value_t x = even_out(s, npu_as_plane(s, in[0]), filter, &window);
  *out = npu_new(s, operation->type);
  convolve(s, operation, (npu_value_t[]){x, filter, npu_as_plane(s, *out)}, &window, no_margins);
}

/* aclnn crops both sides alike, and gives back less than a stride at the end. For other pads, it
 * computes the whole result, which is then framed. */
void npu_conv_transpose(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                        npu_value_t *out) {
  npu_window_t window = npu_window(operation);
  ged_type_t type = npu_as_plane(s, &(npu_view_t){operation->type})->type;
  int64_t extension[NPU_PLANE], before[4] = {0}, after[4] = {0};
  for (int i = 0; i < NPU_PLANE; i++) {
    extension[i] = window.before[i] - window.after[i];
    if (window.before[i] >= 0 && window.before[i] <= MAX_PAD && extension[i] >= 0 &&
        extension[i] < window.strides[i])
      continue;
    type.dims[2 + i] += window.before[i] + window.after[i];
    before[2 + i] = -window.before[i];
    after[2 + i] = -window.after[i];
    window.before[i] = extension[i] = 0;
  }
  npu_value_t tensors[] = {npu_as_plane(s, in[0]), npu_as_plane(s, in[1]), npu_new(s, type)};
  convolve(s, operation, tensors, &window, extension);
  *out = npu_from_plane(s, npu_frame(s, tensors[2], before, after, 0), operation->type.rank);
}

/* The call wants a filter, though the filter's gradient does not depend on it. */
void npu_filter_gradient(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                         npu_value_t *out) {
  enum { OF_FILTER = 1 << 1 };
  npu_window_t window = npu_window(operation);
  npu_value_t filter = npu_as_plane(s, npu_full(s, operation->type, 0));
  npu_value_t dy = npu_as_plane(s, in[0]), x = even_out(s, npu_as_plane(s, in[1]), filter, &window);
  *out = npu_new(s, operation->type);
  NPU_CALL(s, ConvolutionBackward, IMAGE_IN(dy), IMAGE_IN(x), IMAGE_IN(filter),
           LIST(operation->type.dims, 1), LIST(window.strides, NPU_PLANE),
           LIST(window.before, NPU_PLANE), LIST(window.dilations, NPU_PLANE), NUMBER(false),
           LIST(no_margins, NPU_PLANE), NUMBER(x->type.dims[1] / operation->type.dims[1]),
           MASK(OF_FILTER), EXACT_CUBE, OUT(NULL), IMAGE_OUT(npu_as_plane(s, *out)), OUT(NULL));
}
