#include "runtime/runtime.h"

#include "runtime/ascend/device.h"
#include "runtime/host/device.h"

ged_status_t ged_device_open(const ged_device_options_t *options, ged_device_t **out) {
  *out = NULL;
  const char *name = options->backend ? options->backend : "host";
  if (strcmp(name, "ascend") == 0) return ged_ascend_open(options, ged_host_open, out);
  if (strcmp(name, "host") != 0)
    return ged_error(GED_UNIMPLEMENTED, "there is no back end \"%s\", only \"host\" and \"ascend\"",
                     name);
  if (options->device_ids && *options->device_ids)
    return ged_invalid("device_ids is for the back end \"ascend\", and this is \"host\"");
  return ged_host_open(options, out);
}
