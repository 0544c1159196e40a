/* What the steps of swapping hand each other. A lodger is a tensor that takes device memory and may
 * leave it. Time is the position of a job in the program. */
#pragma once
#include "taskgen/schedule.h"
#include "taskgen/swap/skyline.h"

/* A variable of a class of ranks. All its programs agree on where it lives. */
typedef struct {
  const char *name;
  int64_t bytes;
  bool swapped; /* It lives on the host. */
} ged_state_t;

typedef struct {
  ged_state_t *data;
  size_t size;
} ged_states_t;

typedef struct {
  uint32_t time;
  bool reads, writes;
} ged_touch_t;

typedef struct {
  ged_buffer_t *buffer; /* A real one; NULL for a variable that only other programs have. */
  ged_state_t *state;   /* If it is a variable. */
  int64_t size;         /* In the arena. */
  GED_VEC(ged_touch_t) touches;
  /* Its gaps are numbered from here, one after each touch. A variable's last reaches round to its
   * first touch in the next step, and it has that one even if nothing touches it. */
  size_t first_gap;
} ged_lodger_t;

/* The times at which a lodger could be away. Those from the program's length on are the next
 * step's. It is empty if the lodger cannot leave. */
typedef struct {
  const ged_lodger_t *lodger;
  uint32_t from, to;
} ged_gap_t;

typedef struct {
  ged_build_t *build;
  ged_schedule_t *program;
  uint32_t length; /* At least 1. */
  GED_VEC(ged_lodger_t) lodgers;
  GED_VEC(ged_gap_t) gaps;
  const ged_gap_t **largest_first, **earliest_first; /* Those that are not empty... */
  size_t open_gaps;                                  /* ...and how many they are. */
} ged_house_t;

/* Some touches of a lodger, for which it has one place in the arena. */
typedef struct {
  const ged_lodger_t *lodger;
  uint32_t first, last;  /* The times of the touches. */
  bool fetched, saved;   /* Whether a transfer precedes and follows them. */
  uint32_t birth, death; /* When it holds the place. */
  int64_t offset;
} ged_stay_t;

typedef GED_VEC(ged_stay_t) ged_stays_t; /* Each lodger's together, in order. */

/* A placement that swaps. */
typedef struct {
  bool *away; /* By gap. */
  ged_stays_t stays;
  int64_t arena; /* The device's part. */
  int64_t total; /* With the variables that stay on the device. */
} ged_rota_t;

/* Its home's gap: the one that is taken if a variable lives on the host. */
static inline size_t ged_home_gap(const ged_lodger_t *lodger) {
  return lodger->first_gap + (lodger->touches.size ? lodger->touches.size - 1 : 0);
}

/* lodgers.c: surveys a unit's step. */
ged_house_t ged_survey_lodgers(ged_build_t *build, ged_states_t states, ged_arena_t *arena);

/* Below, `away` says of each gap whether it is taken. The bytes on the device at each time: */
ged_skyline_t ged_occupancy(const ged_house_t *house, const bool *away, ged_arena_t *arena);

/* Adds bytes to the times of a gap. */
void ged_raise_gap(const ged_house_t *house, ged_skyline_t *skyline, const ged_gap_t *gap,
                   int64_t bytes);

/* The stays, each as brief as it can be. A variable that lives on the device has none. */
ged_stays_t ged_list_stays(const ged_house_t *house, const bool *away, ged_arena_t *arena);

/* choose.c: gaps that keep the occupancy at a level, and move few bytes. Where no choice does, all
 * gaps there are taken. */
bool *ged_choose_gaps(const ged_house_t *house, int64_t level, ged_arena_t *arena);

/* rota.c: the rota within `room` that moves the fewest bytes of those tried. If even the
 * one that takes every gap is too large, that one. */
GED_MUST_USE ged_status_t ged_find_rota(const ged_house_t *house, int64_t room, ged_arena_t *arena,
                                        ged_rota_t *out);

/* transfers.c: changes the program to follow a rota. */
void ged_follow_rota(const ged_house_t *house, const ged_rota_t *rota, ged_arena_t *scratch);
