#include "session/cache/redis/signature.h"

#include <openssl/hmac.h>
#include <string.h>

#include "core/base/alloc.h"

ged_digest_t ged_sign_plan(const char *secret, const char *key, const void *file, size_t size) {
  ged_digest_t digest = ged_digest(file, size), signature;
  char text[sizeof "ged plan\n" + 2 * sizeof(ged_digest_hex_t)];
  snprintf(text, sizeof text, "ged plan\n%s%s", key, ged_digest_hex(&digest).text);
  ged_allocated(HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)text, strlen(text),
                     signature.bytes, NULL));
  return signature;
}

ged_status_t ged_check_signature(const char *secret, const char *key, const uint8_t *value,
                                 size_t size, size_t *out_file_size) {
  *out_file_size = size > sizeof(ged_digest_t) ? size - sizeof(ged_digest_t) : 0;
  ged_digest_t expected = ged_sign_plan(secret, key, value, *out_file_size);
  if (*out_file_size && CRYPTO_memcmp(&expected, value + *out_file_size, sizeof expected) == 0)
    return GED_OK;
  return ged_error(GED_DATA_LOSS,
                   "it is not signed for this key with the secret in redis_secret_file");
}
