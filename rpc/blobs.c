/* The gRPC methods that upload, look up and remove a session's blobs: files such as models and
 * weights, which are named by their SHA-256 so that a client sends only those that the session
 * lacks. */
#include <openssl/evp.h>

#include "core/base/alloc.h"
#include "rpc/change.h"
#include "rpc/methods.h"
#include "rpc/upload.h"
#include "session/state/durable/save.h"

typedef struct {
  const Ged__V1__FindMissingBlobsRequest *request;
  bool *missing;
  ged_stored_t **unchecked; /* For each that is only in the store, its file. */
} search_t;

/* A damaged blob counts as missing, since uploading it again is what mends it. */
static ged_status_t check_stored(ged_rpc_t *rpc) {
  search_t *search = rpc->state;
  for (size_t i = 0; i < search->request->n_digests; i++) {
    if (!search->unchecked[i]) continue;
    ged_status_t status = ged_store_read(rpc->service->store, search->unchecked[i], NULL, NULL);
    search->missing[i] = status;
    ged_status_free(status);
  }
  return GED_OK;
}

static ged_status_t name_missing(ged_rpc_t *rpc) {
  const search_t *search = rpc->state;
  Ged__V1__FindMissingBlobsResponse response = GED__V1__FIND_MISSING_BLOBS_RESPONSE__INIT;
  response.digests = GED_NEW(&rpc->arena, char *, search->request->n_digests);
  for (size_t i = 0; i < search->request->n_digests; i++)
    if (search->missing[i]) response.digests[response.n_digests++] = search->request->digests[i];
  return ged_rpc_reply(rpc, &response.base);
}

static ged_status_t find_missing_blobs(ged_rpc_t *rpc, void *message) {
  search_t *search = rpc->state;
  const Ged__V1__FindMissingBlobsRequest *request = search->request = message;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  search->missing = GED_NEW(&rpc->arena, bool, request->n_digests);
  search->unchecked = GED_NEW(&rpc->arena, ged_stored_t *, request->n_digests);
  bool reads = false;
  for (size_t i = 0; i < request->n_digests; i++) {
    const ged_content_t *held;
    GED_TRY(ged_session_find_blob(session, request->digests[i], &held));
    search->missing[i] = !held;
    if (!held || held->blob) continue;
    search->unchecked[i] = ged_arena_copy(&rpc->arena, &held->file, sizeof held->file);
    reads = true;
  }
  return ged_rpc_offload(rpc, reads ? SIZE_MAX : 0, check_stored, name_missing);
}

const ged_method_t ged_method_find_missing_blobs = {
    &ged__v1__find_missing_blobs_request__descriptor, find_missing_blobs, sizeof(search_t)};

typedef GED_VEC(const char *) digests_t;

static ged_status_t save_removal(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const digests_t *digests = rpc->state;
  for (size_t i = 0; i < digests->size; i++) ged_save_blob_removal(txn, digests->data[i]);
  return GED_OK;
}

static ged_status_t apply_removal(ged_rpc_t *rpc, ged_session_t *session) {
  const digests_t *digests = rpc->state;
  for (size_t i = 0; i < digests->size; i++) ged_session_remove_blob(session, digests->data[i]);
  return ged_rpc_reply_empty(rpc, &ged__v1__remove_blobs_response__descriptor);
}

static ged_status_t remove_blobs(ged_rpc_t *rpc, void *message) {
  const Ged__V1__RemoveBlobsRequest *request = message;
  digests_t *digests = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  for (size_t i = 0; i < request->n_digests; i++) {
    const ged_content_t *held;
    GED_TRY(ged_session_find_blob(session, request->digests[i], &held));
    if (held) GED_PUSH(&rpc->arena, digests, ged_arena_strdup(&rpc->arena, held->file.digest.text));
  }
  static const ged_change_t removal = {NULL, save_removal, apply_removal};
  return ged_rpc_change(rpc, session, &removal);
}

const ged_method_t ged_method_remove_blobs = {&ged__v1__remove_blobs_request__descriptor,
                                              remove_blobs, sizeof(digests_t), .is_light = true};

typedef struct {
  ged_blob_t *blob;    /* The one that is arriving, or NULL between blobs. */
  size_t size, filled; /* As its header said, and as far as it has come. */
  char session_id[sizeof((ged_session_t *)0)->id];
  ged_digest_hex_t announced; /* Empty if its header gave none. */
  EVP_MD_CTX *hash;
  ProtobufCBinaryData chunk;
  GED_VEC(char *) digests;
} upload_t;

static ged_status_t wrong_size(const upload_t *upload, size_t given) {
  return ged_invalid("blob %zu was announced with %zu bytes, and %zu came", upload->digests.size,
                     upload->size, given);
}

static ged_status_t begin_blob(ged_rpc_t *rpc, const Ged__V1__BlobHeader *header) {
  upload_t *upload = rpc->state;
  if (upload->blob) return wrong_size(upload, upload->filled);
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, header->session_id, &session));
  memcpy(upload->session_id, session->id, sizeof session->id);
  ged_digest_t digest;
  if (*header->digest) GED_TRY(ged_digest_read(header->digest, &digest));
  upload->announced = *header->digest ? ged_digest_hex(&digest) : (ged_digest_hex_t){0};
  upload->size = header->size;
  upload->filled = 0;
  if (!upload->hash) upload->hash = ged_allocated(EVP_MD_CTX_new());
  if (!EVP_DigestInit_ex(upload->hash, EVP_sha256(), NULL))
    return ged_error(GED_INTERNAL, "OpenSSL has no SHA-256");
  GED_TRY(ged_budget_check_announced(rpc->quota->budget, header->size, "the blob"));
  return ged_blob_create(0, rpc->quota->budget, "the blob", &upload->blob);
}

static ged_status_t absorb_chunk(ged_rpc_t *rpc) {
  upload_t *upload = rpc->state;
  GED_TRY(ged_blob_extend(upload->blob, upload->filled + upload->chunk.len, upload->size,
                          "the blob's next part"));
  if (upload->chunk.len)
    memcpy(upload->blob->data + upload->filled, upload->chunk.data, upload->chunk.len);
  EVP_DigestUpdate(upload->hash, upload->chunk.data, upload->chunk.len);
  upload->filled += upload->chunk.len;
  return GED_OK;
}

static ged_status_t save_blob(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const upload_t *upload = rpc->state;
  return ged_status_wrap(ged_save_blob(txn, upload->blob), "blob %zu", upload->digests.size);
}

static ged_status_t keep_blob(ged_rpc_t *rpc, ged_session_t *session) {
  upload_t *upload = rpc->state;
  ged_blob_t *blob = upload->blob;
  GED_PUSH(&rpc->arena, &upload->digests, ged_arena_strdup(&rpc->arena, blob->digest.text));
  upload->blob = NULL;
  ged_session_add_blob(session, &(ged_content_t){{blob->digest, blob->size}, blob});
  GED_TRY(ged_arena_check(&rpc->arena));
  return ged_rpc_read(rpc);
}

static ged_status_t finish_blob(ged_rpc_t *rpc) {
  upload_t *upload = rpc->state;
  ged_blob_t *blob = upload->blob;
  ged_digest_t digest;
  EVP_DigestFinal_ex(upload->hash, digest.bytes, NULL);
  blob->digest = ged_digest_hex(&digest);
  if (*upload->announced.text && strcmp(upload->announced.text, blob->digest.text) != 0)
    return ged_error(GED_DATA_LOSS, "blob %zu was announced as %s, and its digest is %s",
                     upload->digests.size, upload->announced.text, blob->digest.text);
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, upload->session_id, &session));
  static const ged_change_t addition = {NULL, save_blob, keep_blob};
  return ged_rpc_change(rpc, session, &addition);
}

static ged_status_t chunk_absorbed(ged_rpc_t *rpc) {
  upload_t *upload = rpc->state;
  rpc->service->stats.uploaded_bytes += upload->chunk.len;
  return upload->filled == upload->size ? finish_blob(rpc) : ged_rpc_read(rpc);
}

static ged_status_t take_piece(ged_rpc_t *rpc, void *message) {
  const Ged__V1__UploadBlobsRequest *request = message;
  upload_t *upload = rpc->state;
  if (request->header) GED_TRY(begin_blob(rpc, request->header));
  if (!upload->blob)
    return ged_invalid("%zu bytes came before a header, or after their blob was whole",
                       request->data.len);
  if (request->data.len > upload->size - upload->filled)
    return wrong_size(upload, upload->filled + request->data.len);
  upload->chunk = request->data;
  return ged_rpc_offload_upload(rpc, request->data.len, absorb_chunk, chunk_absorbed);
}

static ged_status_t end_upload(ged_rpc_t *rpc) {
  upload_t *upload = rpc->state;
  if (upload->blob) return wrong_size(upload, upload->filled);
  Ged__V1__UploadBlobsResponse response = GED__V1__UPLOAD_BLOBS_RESPONSE__INIT;
  response.n_digests = upload->digests.size;
  response.digests = upload->digests.data;
  return ged_rpc_reply(rpc, &response.base);
}

static void close_upload(ged_rpc_t *rpc) {
  upload_t *upload = rpc->state;
  EVP_MD_CTX_free(upload->hash);
  ged_dispose_blob(rpc->service->dispatcher, upload->blob);
}

const ged_method_t ged_method_upload_blobs = {&ged__v1__upload_blobs_request__descriptor,
                                              take_piece, sizeof(upload_t), .on_end = end_upload,
                                              .on_close = close_upload};
