#include "clients/gectl/overwrites.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/gectl/output.h"
#include "clients/gectl/times.h"

/* A path, and the flag or words that say what it is to the command. */
typedef struct {
  const char *role, *path;
} use_t;

typedef GED_VEC(use_t) uses_t;

/* A folder whose files are read or written under names that fit a pattern. */
typedef struct {
  use_t use;
  const char *pattern;
} folder_t;

static void add(uses_t *uses, ged_arena_t *arena, const char *role, const char *path) {
  if (path && *path) GED_PUSH(arena, uses, ((use_t){role, path}));
}

static void add_files_in(uses_t *uses, ged_arena_t *arena, folder_t folder) {
  DIR *listing = folder.use.path ? opendir(folder.use.path) : NULL;
  if (!listing) return;
  for (const struct dirent *entry; (entry = readdir(listing));)
    if (fnmatch(folder.pattern, entry->d_name, 0) == 0)
      add(uses, arena, folder.use.role,
          ged_arena_printf(arena, "%s/%s", folder.use.path, entry->d_name));
  closedir(listing);
}

static uses_t list_inputs(ged_invocation_t *in, const ged_model_file_t *model) {
  ged_arena_t *arena = &in->arena;
  uses_t inputs = {0};
  add(&inputs, arena, model ? "the model" : "the plan", in->path);
  if (!model) add(&inputs, arena, "the plan's times", ged_times_path(in->path, arena));
  for (size_t i = 0; model && i < model->external_paths.size; i++)
    add(&inputs, arena, "the model's external file", model->external_paths.data[i]);
  add(&inputs, arena, "the plan", in->plan);
  add(&inputs, arena, "the list of --keep_dtype", in->keep_dtype);
  add(&inputs, arena, "the target file", in->target);
  add_files_in(&inputs, arena, (folder_t){{"the data", in->data}, "input_[0-9]*.npy"});
  add_files_in(&inputs, arena, (folder_t){{"the data", in->data}, "input_[0-9]*.pb"});
  const ged_tls_files_t *tls = &in->tls.files;
  add(&inputs, arena, "the TLS authorities", tls->ca ? tls->ca : getenv("GED_TLS_CA"));
  add(&inputs, arena, "the TLS certificate", tls->cert ? tls->cert : getenv("GED_TLS_CERT"));
  add(&inputs, arena, "the TLS key", tls->key ? tls->key : getenv("GED_TLS_KEY"));
  return inputs;
}

/* A text that is equal for all names of one file. NULL if there is no file, or if it is a pipe or a
 * device, which writing does not destroy. */
static const char *identity(const char *path, ged_arena_t *arena) {
  struct stat file;
  if (stat(path, &file) || !(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode))) return NULL;
  return ged_arena_printf(arena, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
}

/* The same for a name in a folder, which need not have a file yet. An output replaces the name. */
static const char *entry_identity(const char *path, ged_arena_t *arena) {
  if (access(path, F_OK) == 0 && !identity(path, arena)) return NULL;
  const char *target = ged_output_target(path, arena);
  const char *folder = identity(dirname(ged_arena_strdup(arena, target)), arena);
  if (!folder) return NULL;
  return ged_arena_printf(arena, "%s/%s", folder, basename(ged_arena_strdup(arena, target)));
}

static ged_status_t refuse_both(use_t one, use_t other) {
  return ged_invalid("%s and %s would both write %s", one.role, other.role, other.path);
}

/* Whether an output has a name that the folder's own files may take. */
static bool falls_in(use_t output, folder_t folder, ged_arena_t *arena) {
  if (!folder.use.path || output.role == folder.use.role) return false;
  const char *entry = entry_identity(output.path, arena), *own = identity(folder.use.path, arena);
  return entry && fnmatch(ged_arena_printf(arena, "%s/%s", own, folder.pattern), entry, 0) == 0;
}

static ged_status_t compare(const uses_t *inputs, const uses_t *outputs, ged_arena_t *arena) {
  ged_map_t read = {0}, written = {0};
  for (use_t *input = inputs->data; input < inputs->data + inputs->size; input++) {
    const char *file = identity(input->path, arena);
    if (file) ged_map_put(&read, arena, file, input);
  }
  for (size_t i = 0; i < outputs->size; i++) {
    use_t *output = &outputs->data[i];
    const char *file = identity(output->path, arena), *entry = entry_identity(output->path, arena);
    const use_t *input = file ? ged_map_get(&read, file) : NULL;
    if (input)
      return ged_invalid("%s would overwrite an input: %s is %s %s", output->role, output->path,
                         input->role, input->path);
    const use_t *earlier = entry ? ged_map_get(&written, entry) : NULL;
    if (earlier) return refuse_both(*earlier, *output);
    if (entry) ged_map_put(&written, arena, entry, output);
  }
  return GED_OK;
}

ged_status_t ged_overwrites_check(ged_invocation_t *invocation, const ged_model_file_t *model) {
  ged_arena_t *arena = &invocation->arena;
  const folder_t folders[] = {{{"--out", invocation->out}, "output_[0-9]*.npy"},
                              {{"--dump", invocation->dump}, "[0-9][0-9]*-*.ir"}};
  uses_t outputs = {0};
  add(&outputs, arena, "-o", invocation->plan_out);
  if (invocation->plan_out)
    add(&outputs, arena, "-o, with its times,", ged_times_path(invocation->plan_out, arena));
  add(&outputs, arena, "--html", invocation->html);
  add(&outputs, arena, "--trace", invocation->trace);
  for (size_t i = 0; i < GED_COUNT(folders); i++) {
    if (folders[i].use.path) GED_TRY(ged_folder_make(folders[i].use.path));
    add_files_in(&outputs, arena, folders[i]);
  }
  for (size_t i = 0; i < GED_COUNT(folders); i++)
    for (size_t j = 0; j < outputs.size; j++)
      if (falls_in(outputs.data[j], folders[i], arena))
        return refuse_both(folders[i].use, outputs.data[j]);
  uses_t inputs = list_inputs(invocation, model);
  return compare(&inputs, &outputs, arena);
}
