/* SHA-256 digests, as 32 bytes and as 64 hexadecimal digits.
 *
 * ged identifies graphs, weights and plans by the digest of their bytes. Equal content thus has
 * one name in every process, which lets caches share it and lets a client skip uploading what
 * the daemon has. For hash tables, map.h has a much cheaper hash. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint8_t bytes[32];
} ged_digest_t;

typedef struct {
  char text[65];
} ged_digest_hex_t;

ged_digest_t ged_digest(const void *data, size_t bytes);
ged_digest_hex_t ged_digest_hex(const ged_digest_t *digest);

/* False unless text is exactly 64 hexadecimal digits. */
bool ged_digest_parse(const char *text, ged_digest_t *out);
