#include "core/os/json.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static void put(FILE *out, const char *text) { fputs_unlocked(text, out); }

static void print_string(FILE *out, const char *text) {
  putc_unlocked('"', out);
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    if (*at == '"' || *at == '\\') putc_unlocked('\\', out);
    if (*at < ' ')
      fprintf(out, "\\u%04x", *at);
    else
      putc_unlocked(*at, out);
  }
  putc_unlocked('"', out);
}

static void print_bytes(FILE *out, const ProtobufCBinaryData *bytes) {
  enum { BLOCK = 3 << 10 };
  unsigned char text[BLOCK / 3 * 4 + 1];
  putc_unlocked('"', out);
  for (size_t at = 0; at < bytes->len; at += BLOCK) {
    EVP_EncodeBlock(text, bytes->data + at,
                    bytes->len - at < BLOCK ? (int)(bytes->len - at) : BLOCK);
    put(out, (const char *)text);
  }
  putc_unlocked('"', out);
}

static void print_integer(FILE *out, uint64_t bits, bool is_signed, bool quoted) {
  bool negative = is_signed && bits > INT64_MAX;
  char text[24], *end = text + sizeof text, *at = end;
  if (quoted) *--at = '"';
  uint64_t magnitude = negative ? 0 - bits : bits;
  do *--at = (char)('0' + magnitude % 10);
  while (magnitude /= 10);
  if (negative) *--at = '-';
  if (quoted) *--at = '"';
  fwrite_unlocked(at, 1, (size_t)(end - at), out);
}

/* With the fewest digits that read back as the same number. */
static void print_real(FILE *out, double value, bool single) {
  if (!isfinite(value)) {
    print_string(out, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
    return;
  }
  char text[32];
  for (int digits = single ? 6 : 15; digits <= 17; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, value);
    if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value) break;
  }
  put(out, text);
}

static void print_enum(FILE *out, const ProtobufCEnumDescriptor *descriptor, int number) {
  const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(descriptor, number);
  if (known)
    print_string(out, known->name);
  else
    fprintf(out, "%d", number);
}

static void print_value(FILE *out, const ProtobufCFieldDescriptor *field, const void *value,
                        ged_json_style_t style) {
  bool quoted = style == GED_JSON_CANONICAL;
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT32:
  case PROTOBUF_C_TYPE_SINT32:
  case PROTOBUF_C_TYPE_SFIXED32: print_integer(out, *(const int32_t *)value, true, false); break;
  case PROTOBUF_C_TYPE_UINT32:
  case PROTOBUF_C_TYPE_FIXED32: print_integer(out, *(const uint32_t *)value, false, false); break;
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_SINT64:
  case PROTOBUF_C_TYPE_SFIXED64: print_integer(out, *(const uint64_t *)value, true, quoted); break;
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_FIXED64: print_integer(out, *(const uint64_t *)value, false, quoted); break;
  case PROTOBUF_C_TYPE_FLOAT: print_real(out, *(const float *)value, true); break;
  case PROTOBUF_C_TYPE_DOUBLE: print_real(out, *(const double *)value, false); break;
  case PROTOBUF_C_TYPE_BOOL: put(out, *(const protobuf_c_boolean *)value ? "true" : "false"); break;
  case PROTOBUF_C_TYPE_ENUM: print_enum(out, field->descriptor, *(const int *)value); break;
  case PROTOBUF_C_TYPE_STRING: print_string(out, *(const char *const *)value); break;
  case PROTOBUF_C_TYPE_BYTES: print_bytes(out, value); break;
  case PROTOBUF_C_TYPE_MESSAGE: ged_json_print(out, *(ProtobufCMessage *const *)value, style);
  }
}

static size_t value_size(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_SINT64:
  case PROTOBUF_C_TYPE_SFIXED64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_FIXED64:
  case PROTOBUF_C_TYPE_DOUBLE: return sizeof(uint64_t);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  default: return sizeof(uint32_t);
  }
}

static bool is_default(const ProtobufCFieldDescriptor *field, const void *value) {
  if (field->type == PROTOBUF_C_TYPE_STRING) return !**(const char *const *)value;
  if (field->type == PROTOBUF_C_TYPE_BYTES) return !((const ProtobufCBinaryData *)value)->len;
  return memcmp(value, &(uint64_t){0}, value_size(field)) == 0;
}

static bool is_shown(const ProtobufCFieldDescriptor *field, const char *base,
                     ged_json_style_t style) {
  const void *quantifier = base + field->quantifier_offset;
  bool defaults = style == GED_JSON_PLAIN;
  if (field->label == PROTOBUF_C_LABEL_REPEATED) return defaults || *(const size_t *)quantifier;
  if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) return *(const uint32_t *)quantifier == field->id;
  return (defaults && field->type != PROTOBUF_C_TYPE_MESSAGE) ||
         !is_default(field, base + field->offset);
}

static void print_list(FILE *out, const ProtobufCFieldDescriptor *field, const char *base,
                       ged_json_style_t style) {
  const char *items = *(const char *const *)(base + field->offset);
  size_t count = *(const size_t *)(base + field->quantifier_offset);
  putc_unlocked('[', out);
  for (size_t i = 0; i < count; i++) {
    if (i) putc_unlocked(',', out);
    print_value(out, field, items + i * value_size(field), style);
  }
  putc_unlocked(']', out);
}

void ged_json_print(FILE *out, const ProtobufCMessage *message, ged_json_style_t style) {
  const char *base = (const char *)message, *opening = "\"";
  putc_unlocked('{', out);
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
    if (!is_shown(field, base, style)) continue;
    put(out, opening);
    put(out, field->name);
    put(out, "\":");
    opening = ",\"";
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
      print_list(out, field, base, style);
    else
      print_value(out, field, base + field->offset, style);
  }
  putc_unlocked('}', out);
}
