/* A script: the aclnn calls that compute one kernel on an Ascend device, in order.
 *
 * aclnn, CANN's operator library, fuses only fixed formulas and lacks some of ged's ops, so one
 * kernel may take many calls. npu_map takes a kernel and gives its script, whose arguments are
 * strided views of the kernel's operands and of temporaries in scratch device memory. A script is
 * plain data with no addresses, and making one needs no library. So tests can check every mapping
 * without a device, and operator.h can run it at any addresses. */
#pragma once
#include "core/base/arena.h"
#include "core/ir/kernel.h"
#include "runtime/ascend/aclnn.h"

enum { NPU_MAX_ARGUMENTS = 25 };

/* Memory that calls work on. */
typedef struct {
  enum { NPU_OPERAND, NPU_TEMPORARY, NPU_CONSTANT, NPU_ERROR_FLAG } kind;
  /* An operand's number in the kernel. For a temporary, that of the output in which it is
   * computed. */
  size_t operand;
  int64_t bytes; /* The size of a temporary, or of an output from its first element to its last. */
  size_t offset; /* Of a temporary in the scratch, or of a constant among the script's. */
  const void *data; /* A constant's elements. */

  /* The remaining members are for a temporary. */
  /* The temporary is a result, and is computed directly in its output's memory. But if a launch
   * gives that output the same address as an input in `hazards`, that would overwrite the input too
   * early, so the result is computed in the scratch and then copied. */
  bool in_output;
  uint32_t hazards;   /* A bit for each input that is still read after the temporary is written. */
  size_t first, last; /* The first and the last call that use it. */
} npu_buffer_t;

/* A view. Strides and the offset are in elements. Calls take none with a negative stride. */
typedef struct {
  ged_type_t type;
  int64_t strides[GED_MAX_RANK], offset;
  npu_buffer_t *buffer;
} npu_view_t;

typedef const npu_view_t *npu_value_t;

/* One argument of a call. The macros below make them. Inputs and outputs are passed as aclTensor, a
 * scalar as aclScalar, a list as aclIntArray, and a number or a text as a plain C value. A mask is
 * an aclBoolArray of three, which says which gradients a backward operator is to compute. */
typedef struct {
  enum { NPU_END, NPU_INPUT, NPU_OUTPUT, NPU_SCALAR, NPU_LIST, NPU_MASK, NPU_NUMBER } kind;
  npu_value_t view; /* NULL for a tensor that is left out. */
  bool image;       /* The tensor is tagged NCHW. */
  bool listed;      /* The tensor is passed as an aclTensorList of one. */
  bool is_real;     /* A scalar or a number is in `real`, and not in `integer`. */
  int64_t integer;  /* Also a list's length, and a mask's three bits. */
  double real;
  const int64_t *list;
  const char *text; /* A literal. */
} npu_argument_t;

#define IN(value) ((npu_argument_t){NPU_INPUT, value})
#define OUT(value) ((npu_argument_t){NPU_OUTPUT, value})
#define IMAGE_IN(value) ((npu_argument_t){NPU_INPUT, value, true})
#define IMAGE_OUT(value) ((npu_argument_t){NPU_OUTPUT, value, true})
#define LISTED_IN(value) ((npu_argument_t){NPU_INPUT, value, .listed = true})
#define LISTED_OUT(value) ((npu_argument_t){NPU_OUTPUT, value, .listed = true})
#define WHOLE_SCALAR(value) ((npu_argument_t){NPU_SCALAR, .integer = (value)})
#define REAL_SCALAR(value) ((npu_argument_t){NPU_SCALAR, .is_real = true, .real = (value)})
#define LIST(values, count) ((npu_argument_t){NPU_LIST, .integer = (count), .list = (values)})
#define MASK(bits) ((npu_argument_t){NPU_MASK, .integer = (bits)})
#define NUMBER(value) ((npu_argument_t){NPU_NUMBER, .integer = (value)})
#define REAL_NUMBER(value) ((npu_argument_t){NPU_NUMBER, .is_real = true, .real = (value)})
#define TEXT(literal) ((npu_argument_t){NPU_NUMBER, .text = (literal)})
#define NO_LIST NUMBER(0) /* It has no descriptor, and so is passed as NULL. */

/* An argument that has the cube unit, Ascend's matrix engine, compute in the operands' type. It
 * could otherwise round float32 to the shorter HF32. */
#define EXACT_CUBE NUMBER(0)

typedef struct {
  ged_aclnn_t operator_id;
  ged_opcode_t op; /* Of the operation that it serves. */
  const npu_argument_t *arguments;
  size_t count;
} npu_call_t;

typedef struct {
  ged_arena_t *arena;
  ged_opcode_t op; /* Of the operation that is being mapped. */
  GED_VEC(npu_call_t) calls;
  GED_VEC(npu_buffer_t *) temporaries;
  size_t temporary_bytes;
  GED_VEC(npu_buffer_t *) constants; /* They are put on the device once, before any launch. */
  size_t constant_bytes;
  const ged_tensor_t *operands;
  const ged_tensor_t *outputs; /* The last of the operands. */

  /* A float32 in device memory, which stays 0 until an index is out of range, and the message for
   * that. */
  npu_value_t error_flag;
  const char *error_message;
} npu_script_t;

/* The type of a value that one of the kernel's operations reads. */
const ged_type_t *npu_value_type(const ged_kernel_t *kernel, size_t value);

/* Makes a kernel's script. *out lies in the arena, and does not point into the kernel. */
GED_MUST_USE ged_status_t npu_map(const ged_kernel_t *kernel, ged_arena_t *arena,
                                  npu_script_t *out);

/* Has the script leave its results in the kernel's outputs, and places its temporaries. */
void npu_finish(npu_script_t *script, const ged_kernel_t *kernel, const npu_value_t *results);

/* The device memory to set aside for `bytes`. CANN wants 32 spare bytes after each block that is
 * carved from a larger allocation, and each block aligned to 64. */
static inline size_t npu_padded(size_t bytes) { return (bytes + 32 + 63) / 64 * 64; }

/* How many elements lie from a view's first to its last. The view must not be empty. */
int64_t npu_span(npu_value_t view);

/* CANN's number for a type. */
int npu_dtype(ged_dtype_t dtype);
