#include "session/loop/random_id.h"

#include <openssl/rand.h>
#include <string.h>

#include "core/base/digest.h"

ged_status_t ged_draw_id(char out[static GED_ID_BYTES]) {
  ged_digest_t random;
  if (RAND_bytes(random.bytes, sizeof random.bytes) != 1)
    return ged_error(GED_INTERNAL, "the system gives no random numbers");
  memcpy(out, ged_digest_hex(&random).text, GED_ID_BYTES - 1);
  out[GED_ID_BYTES - 1] = 0;
  return GED_OK;
}
