#include "core/base/digest.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

ged_digest_t ged_digest(const void *data, size_t bytes) {
  ged_digest_t digest;
  SHA256(data, bytes, digest.bytes);
  return digest;
}

ged_digest_hex_t ged_digest_hex(const ged_digest_t *digest) {
  ged_digest_hex_t hex;
  for (size_t i = 0; i < sizeof digest->bytes; i++)
    snprintf(&hex.text[2 * i], 3, "%02x", digest->bytes[i]);
  return hex;
}

bool ged_digest_parse(const char *text, ged_digest_t *out) {
  return strlen(text) == 2 * sizeof out->bytes &&
         OPENSSL_hexstr2buf_ex(out->bytes, sizeof out->bytes, NULL, text, '\0');
}
