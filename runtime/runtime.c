#include "runtime/runtime.h"

#include "runtime/ascend/driver.h"
#include "runtime/host/device.h"

/* The back ends besides "host". */
static const struct {
  const char *name;
  ged_status_t (*create_driver)(ged_driver_t **out);
} accelerators[] = {
    {"ascend", ged_ascend_create_driver},
};

static ged_status_t open_accelerator(size_t index, const ged_device_options_t *options,
                                     ged_device_t **out) {
  if (options->link)
    return ged_error(GED_UNIMPLEMENTED,
                     "the back end \"%s\" runs all ranks in one process, and not under MPI",
                     accelerators[index].name);
  ged_driver_t *driver;
  GED_TRY(accelerators[index].create_driver(&driver));
  ged_device_t *host;
  ged_status_t status = ged_host_open(options, &host);
  if (!status) return ged_accelerator_open(driver, host, options, out);
  driver->destroy(driver);
  return status;
}

/* The accelerators' names, in quotes, with `separator` between them. */
static const char *list_accelerators(ged_arena_t *arena, const char *separator) {
  const char *list = "";
  for (size_t i = 0; i < GED_COUNT(accelerators); i++)
    list = ged_arena_printf(arena, "%s%s\"%s\"", list, i ? separator : "", accelerators[i].name);
  return list;
}

ged_status_t ged_device_open(const ged_device_options_t *options, ged_device_t **out) {
  *out = NULL;
  const char *name = options->backend ? options->backend : "host";
  for (size_t i = 0; i < GED_COUNT(accelerators); i++)
    if (strcmp(name, accelerators[i].name) == 0) return open_accelerator(i, options, out);
  bool is_host = strcmp(name, "host") == 0;
  if (is_host && !(options->device_ids && *options->device_ids)) return ged_host_open(options, out);
  ged_arena_t arena = {0};
  ged_status_t status =
      is_host ? ged_invalid("device_ids is for the back end %s, and this is \"host\"",
                            list_accelerators(&arena, " or "))
              : ged_error(GED_UNIMPLEMENTED, "there is no back end \"%s\", only \"host\" and %s",
                          name, list_accelerators(&arena, " and "));
  ged_arena_clear(&arena);
  return status;
}
