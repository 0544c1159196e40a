/* Prints docs/operators.md from the records of the importer's operators and of the core ops. */
#include <stdio.h>
#include <stdlib.h>

#include "core/import/ge/ops/ops.h"
#include "core/import/training/training.h"
#include "core/target/ascend_ops.h"
#include "tests/support/aclnn_survey.h"

static int by_name(const void *a, const void *b) {
  return strcmp(((const onnx_operator_t *)a)->name, ((const onnx_operator_t *)b)->name);
}

static void print_operators(const onnx_operator_t *const *families, bool has_opsets) {
  ged_arena_t arena = {0};
  GED_VEC(onnx_operator_t) all = {0};
  for (; *families; families++)
    for (const onnx_operator_t *op = *families; op->name; op++) GED_PUSH(&arena, &all, *op);
  if (all.size) qsort(all.data, all.size, sizeof *all.data, by_name);
  printf("| Operator |%s Open shapes |\n|---|%s---|\n", has_opsets ? " Opsets |" : "",
         has_opsets ? "---|" : "");
  for (size_t i = 0; i < all.size; i++) {
    printf("| %s |", all.data[i].name);
    if (has_opsets) printf(" %d to %d |", all.data[i].since, ONNX_NEWEST_OPSET);
    printf(" %s |\n", all.data[i].flags & ONNX_OPEN_SHAPES ? "yes" : "no");
  }
  ged_arena_clear(&arena);
}

static void print_core_ops(unsigned dtypes) {
  static const char *const families[] = {"floats", "signed integers", "unsigned integers", "bool"};
  const char *separator = "| ";
  for (const ged_op_t *op = ged_ops; op < ged_ops + GED_OP_COUNT; op++) {
    if (op->dtypes != dtypes) continue;
    printf("%s%s", separator, op->name);
    separator = ", ";
  }
  if (*separator == '|') return;
  separator = " | ";
  for (size_t i = 0; i < GED_COUNT(families); i++) {
    if (!(dtypes >> i & 1)) continue;
    printf("%s%s", separator, families[i]);
    separator = ", ";
  }
  printf("%s |\n", dtypes ? "" : " | any, or it has no input");
}

static void print_ascend_op(ged_opcode_t op, const aclnn_survey_t *survey) {
  const ged_ascend_op_t *row = &ged_ascend_ops[op];
  printf("| %s |", ged_ops[op].name);
  const char *separator = " ";
  for (ged_dtype_t dtype = 0; dtype < GED_DTYPE_END; dtype++) {
    if (!(row->dtypes >> dtype & 1)) continue;
    printf("%s%s", separator, ged_dtype_name(dtype));
    separator = ", ";
  }
  printf("%s%s |", row->limit ? "; " : "", row->limit ? row->limit->text : "");
  separator = " ";
  for (size_t i = 0; i < GED_ACLNN_COUNT; i++) {
    if (!survey->calls[op][i]) continue;
    printf("%s%s", separator, ged_aclnn_names[i] + strlen("aclnn"));
    separator = ", ";
  }
  puts(" |");
}

static ged_status_t print_ascend_ops(void) {
  aclnn_survey_t survey;
  GED_TRY(survey_selftest(&survey));
  puts("\n## Core ops on Ascend\n\n"
       "Any other op or type, and a rank above 8, runs on the host engine. The operators are those "
       "that\n`gectl selftest` calls for the op; [ascend.md](ascend.md#operators) says how they "
       "are used.\n\n"
       "| Op | Types | aclnn operators |\n|---|---|---|");
  for (ged_opcode_t op = 0; op < GED_OP_COUNT; op++)
    if (ged_ascend_ops[op].dtypes) print_ascend_op(op, &survey);
  return GED_OK;
}

int main(void) {
  puts("# Operators\n\n"
       "`make docs` writes this page from the operators' records.\n\n"
       "## ONNX\n\n"
       "Each takes the element types that ONNX allows it, among those that ged has. \"Open "
       "shapes\" says\n"
       "whether its inputs may have extents that only a run knows. [onnx.md](onnx.md) lists the "
       "forms\n"
       "that are refused.\n");
  print_operators(onnx_standard_operators.families, true);
  puts("\n## The training domain\n\n[training-ops.md](training-ops.md) defines these.\n");
  print_operators(training_operators.families, false);
  puts("\n## GE IR\n\n[ge-ir.md](ge-ir.md) has the rest. `Scalar`, `When`, `Alive`, `FirstAlive` "
       "and `GearValues` "
       "are the\n"
       "translation's own.\n");
  print_operators(ge_operators.families, false);
  puts("\n## Core ops\n\n"
       "Every operator is lowered to these, which `core/ir/op.h` defines. Floats are float16, "
       "bfloat16,\n"
       "float32 and float64, and integers have 8 to 64 bits.\n\n"
       "| Ops | Types of the first input |\n|---|---|");
  for (unsigned dtypes = GED_ANY_TYPE + 1; dtypes-- > 0;) print_core_ops(dtypes);
  ged_status_t status = print_ascend_ops();
  if (status) fprintf(stderr, "op_table: %s\n", ged_status_message(status));
  return status || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
