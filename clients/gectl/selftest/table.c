#include "clients/gectl/selftest/table.h"

#include <jansson.h>
#include <sys/utsname.h>

#include "clients/gectl/rows.h"
#include "taskgen/compile.h"

static const char *const verdicts[] = {"ok", "differs", "failed"};

static void print_rates(const ged_rates_t *measured) {
  ged_arena_t arena = {0};
  printf("\n%-20s  %16s  %16s\n", "FIGURE", "MODELLED", "MEASURED");
  for (size_t i = 0; i < measured->rates.size; i++) {
    const ged_rate_t *rate = &measured->rates.data[i];
    printf("%-20s  %16s  %16s\n", rate->key,
           ged_quantity_text(rate->quantity, rate->modelled, &arena),
           ged_quantity_text(rate->quantity, rate->measured, &arena));
  }
  printf("\nAs a file for --target, which -o writes:\n%s", measured->target_file);
  ged_arena_clear(&arena);
}

static void add_rates(json_t *all, const ged_rates_t *measured) {
  json_t *rates = json_object();
  for (size_t i = 0; i < measured->rates.size; i++) {
    const ged_rate_t *rate = &measured->rates.data[i];
    json_object_set_new(
        rates, rate->key,
        json_pack("{sf sf}", "modelled", rate->modelled, "measured", rate->measured));
  }
  json_object_set_new(all, "rates", rates);
  json_object_set_new(all, "target", json_loads(measured->target_file, 0, NULL));
}

static void print_table(const ged_findings_t *findings, const char *system) {
  ged_text_row("gectl", ged_compiler_id());
  ged_text_row("system", system);
  ged_text_row("daemon", findings->daemon->compiler);
  ged_text_row("device", findings->daemon->device);
  printf("\n%-20s  %-4s  %11s  %s\n", "OP", "TYPE", "WORST ERROR", "VERDICT");
  for (size_t i = 0; i < findings->trials.size; i++) {
    const ged_trial_t *trial = &findings->trials.data[i];
    char error[16] = "-";
    if (trial->verdict != GED_TRIAL_FAILED) snprintf(error, sizeof error, "%.2g", trial->error);
    printf("%-20s  %-4s  %11s  %s%s", trial->name, ged_dtype_name(trial->dtype), error,
           verdicts[trial->verdict], trial->detail ? ": " : "");
    ged_print_text(stdout, trial->detail ? trial->detail : "");
    putchar('\n');
  }
  printf("\n%zu of %zu agree with the host\n", findings->trials.size - findings->bad,
         findings->trials.size);
  if (findings->measured.target_file) print_rates(&findings->measured);
}

/* A text that is not UTF-8, and an error that is no finite number, become null. */
static void print_json(const ged_findings_t *findings, const char *system) {
  json_t *trials = json_array();
  for (size_t i = 0; i < findings->trials.size; i++) {
    const ged_trial_t *trial = &findings->trials.data[i];
    json_t *error = trial->verdict == GED_TRIAL_FAILED ? NULL : json_real(trial->error);
    json_array_append_new(trials, json_pack("{ss ss so? ss so?}", "op", trial->name, "type",
                                            ged_dtype_name(trial->dtype), "worst_error", error,
                                            "verdict", verdicts[trial->verdict], "detail",
                                            json_string(trial->detail)));
  }
  json_t *all =
      json_pack("{ss so? so? so? sb so}", "gectl", ged_compiler_id(), "system", json_string(system),
                "daemon", json_string(findings->daemon->compiler), "device",
                json_string(findings->daemon->device), "ok", !findings->bad, "cases", trials);
  if (findings->measured.target_file) add_rates(all, &findings->measured);
  json_dumpf(all, stdout, JSON_REAL_PRECISION(3));
  putchar('\n');
  json_decref(all);
}

void ged_findings_print(const ged_findings_t *findings, bool as_json) {
  struct utsname names = {0};
  uname(&names);
  char system[sizeof names];
  snprintf(system, sizeof system, "%s %s %s", names.sysname, names.release, names.machine);
  (as_json ? print_json : print_table)(findings, system);
}
