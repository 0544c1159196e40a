/* Prints docs/operators.md from the records of the importer's operators and of the core ops. */
#include <stdio.h>
#include <stdlib.h>

#include "core/onnx/operator.h"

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

int main(void) {
  puts("# Operators\n\n"
       "`make docs` writes this page from the operators' records.\n\n"
       "## ONNX\n\n"
       "Each takes the element types that ONNX allows it, among those that ged has. \"Open "
       "shapes\" says\n"
       "whether its inputs may have extents that only a run knows. [onnx.md](onnx.md) lists the "
       "forms\n"
       "that are refused.\n");
  print_operators(onnx_families, true);
  puts("\n## The training domain\n\n[training-ops.md](training-ops.md) defines these.\n");
  print_operators(onnx_training_families, false);
  puts("\n## GE IR\n\n[ge-ir.md](ge-ir.md) has the rest. `Scalar`, `FirstAlive` and `GearValues` "
       "are the\n"
       "translation's own.\n");
  print_operators(onnx_ge_families, false);
  puts("\n## Core ops\n\n"
       "Every operator is lowered to these, which `core/op.h` defines. Floats are float16, "
       "bfloat16,\n"
       "float32 and float64, and integers have 8 to 64 bits.\n\n"
       "| Ops | Types of the first input |\n|---|---|");
  for (unsigned dtypes = GED_ANY_TYPE + 1; dtypes-- > 0;) print_core_ops(dtypes);
  return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
