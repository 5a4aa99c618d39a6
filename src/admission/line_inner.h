/* What line.c, detector.c and limit.c share. */
#pragma once

#include "line.h"

/* The aim, in baselines. A short queue at the upstream keeps all of its workers busy. */
#define AIM 1.6

/* Added to the aim, for the scheduling delays of a busy machine. */
#define JITTER 0.005

/* A round takes enough requests to know their mean latency to this share. */
#define PRECISION 0.1

/* Clients of one kind leave within this factor of each other. */
#define LONGER 1.2

static inline double mean_age(const struct line *line, double now)
{
    return now - line->sents / (line->length - line->abandoned);
}

/* Near the clients' patience, it gives up as much as half of its margin. */
static inline double aim(const struct line *line)
{
    const double usual = line_aim(line->baseline);
    return line->bearable ? clamp(line->bearable, (usual + line->baseline) / 2, usual) : usual;
}

void detector_begin_stage(struct line *line, double now);

/* A client has had its answer after `took`, in any state of the line. */
void detector_served(struct line *line, double took, bool is_in_turn);

/* `silence` is the time since the answer before. */
void detector_answer(struct line *line, const struct place *place, double silence, double now);
void limit_answer(struct line *line, const struct place *place, double silence, double now);

/* As for line_desert(). */
void detector_desertion(struct line *line, const struct place *place, bool is_hasty, double waited,
                        double now);

void limit_set(struct line *line, enum line_state state, double limit, double now);

/* `rate` is that of the answers so far. The line is cut to `limit`, and at least by half. */
void limit_begin_trial(struct line *line, double rate, double limit, double now);

/* Puts the place in the round, if that still takes any. */
void limit_enrol(struct line *line, struct place *place, double now);

/* Takes the place out of the round. It counts as having taken `took`, unless that is negative. */
void limit_measure(struct line *line, struct place *place, double took);
