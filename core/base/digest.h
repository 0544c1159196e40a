/* SHA-256, which names all content. */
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
